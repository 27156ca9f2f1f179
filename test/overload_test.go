package test

// More work than the nodes can do. They are made slow, so that hundreds of calls
// load them as many thousands load real ones.

import (
	"time"
)

const (
	// slowByte lets a node do some hundreds of operations a second.
	slowByte = 10 * time.Microsecond
	nearby   = time.Millisecond // A round trip.
)
