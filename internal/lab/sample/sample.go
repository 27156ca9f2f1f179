// Package sample gives property tests seeded random input.
package sample

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"
)

// Year is the longest span that the library takes.
const Year = 365 * 24 * time.Hour

// Source draws the input.
type Source struct{ *rand.Rand }

// Many runs check many times beside other tests, on the same numbers in every run.
func Many(t *testing.T, check func(Source)) {
	t.Parallel()
	s := Source{rand.New(rand.NewPCG(1, 2))}
	for range 5000 {
		check(s)
	}
}

// Span is anywhere from 10 ms to a year, with each order of magnitude as likely.
func (s Source) Span() time.Duration {
	const least = 10 * time.Millisecond
	return time.Duration(float64(least) * math.Pow(float64(Year/least), s.Float64()))
}

// UpTo is anywhere from 0 to d.
func (s Source) UpTo(d time.Duration) time.Duration { return time.Duration(s.Int64N(int64(d) + 1)) }
