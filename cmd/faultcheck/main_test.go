package main

import (
	"slices"
	"testing"
)

func TestSeedsAreNumbersAndRanges(t *testing.T) {
	for text, want := range map[string][]uint64{
		"7": {7}, "1 - 3, 42": {1, 2, 3, 42},
		"": nil, "3-1": nil, "-1": nil, "1,,2": nil, "x": nil, "0-9223372036854775807": nil,
	} {
		if got, err := parseSeeds(text); !slices.Equal(got, want) || (err != nil) != (want == nil) {
			t.Errorf("%q: got %v, %v, want %v", text, got, err, want)
		}
	}
}
