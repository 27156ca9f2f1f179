package main

import (
	"slices"
	"testing"
	"time"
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

func TestLimitIsSharedAmongTheRunsThatAreLeft(t *testing.T) {
	c := checker{limit: time.Minute, parallel: 2}
	if limit, inTime := c.share(30*time.Second, 5); limit != 10*time.Second || !inTime {
		t.Errorf("got %v, %t for three turns in 30s", limit, inTime)
	}
	if _, inTime := c.share(time.Minute, 1); inTime {
		t.Error("a run was started after the limit")
	}
}
