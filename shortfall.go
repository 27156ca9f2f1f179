package redlock

// Reading a round that too few nodes agreed to: its error, and whether waiting can help.

import "github.com/redlock/redlock/internal/node"

// noQuorum explains a round that too few nodes did, such as "granted".
func (r *round) noQuorum(did string) error {
	votes, answers := r.snapshot()
	return r.explain(votes, answers, did)
}

// unguardedQuorum is noQuorum for a round in which guarded nodes do not count.
func (r *round) unguardedQuorum(did string) error {
	votes, answers := r.snapshot()
	for i, a := range answers {
		if a.guard != nil && a.cause() == nil {
			answers[i].err = a.guard
			votes.yes--
		}
	}
	return r.explain(votes, answers, did)
}

func (r *round) explain(votes tally, answers []answer, did string) error {
	if r.client.closed.Load() {
		return ErrClosed
	}
	var causes []*NodeError
	for _, wantPending := range []bool{false, true} { // errors.As should find a real cause first.
		for i, a := range answers {
			if err := a.cause(); err != nil && a.pending() == wantPending {
				causes = append(causes, &NodeError{Addr: r.client.links[i].addr, Err: err})
			}
		}
	}
	return quorumError(votes, did, causes)
}

// incurable reports that waiting cannot bring a majority.
func (r *round) incurable() bool {
	return r.ruledOutBy(func(a answer) bool { return node.IsIncurable(a.err) })
}

// inTouch reports that a majority have answered or still may, or else that so
// many are guarded that no other client can do better.
func (r *round) inTouch() bool {
	return !r.tally().unreachable() || r.ruledOutBy(func(a answer) bool { return a.guard != nil })
}

// ruledOutBy reports whether the nodes with such an answer leave no majority by themselves.
func (r *round) ruledOutBy(such func(answer) bool) bool {
	votes, answers := r.snapshot()
	alone := tally{nodes: votes.nodes}
	for _, a := range answers {
		if such(a) {
			alone.failed++
		}
	}
	return alone.unreachable()
}
