// Package test is the black-box suite: the promises of the public API, on
// simulated nodes where only time matters and on real servers otherwise.
package test

import (
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }
