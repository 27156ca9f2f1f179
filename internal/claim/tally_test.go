package claim

import "testing"

// futures calls visit with every count that the round could end on.
func futures(votes Tally, visit func(yes, no int)) {
	for yes := votes.Yes; yes <= votes.Nodes; yes++ {
		for no := votes.No; yes+no+votes.Failed <= votes.Nodes; no++ {
			visit(yes, no)
		}
	}
}

// A verdict is due exactly when no answer still to come could change it.
func TestTallyAgreesWithPlayingOutEveryFuture(t *testing.T) {
	t.Parallel()
	type verdicts struct{ won, lost, decided, reached, unreachable, complete bool }
	for nodes := 1; nodes <= MaxNodes; nodes++ {
		for code := range (nodes + 1) * (nodes + 1) * (nodes + 1) {
			votes := Tally{nodes, code % (nodes + 1), code / (nodes + 1) % (nodes + 1), code / (nodes + 1) / (nodes + 1)}
			if votes.Yes+votes.No+votes.Failed > nodes {
				continue
			}
			var all, won, reached int
			futures(votes, func(yes, no int) {
				all++
				if yes > nodes-yes {
					won++
				}
				if yes+no > nodes-yes-no {
					reached++
				}
			})
			want := verdicts{won == all, won == 0, won == all || won == 0, reached == all, reached == 0, all == 1}
			got := verdicts{votes.Won(), votes.Lost(), votes.Decided(), votes.Reached(), votes.Unreachable(), votes.Complete()}
			if got != want {
				t.Fatalf("%+v: got %+v, want %+v", votes, got, want)
			}
		}
	}
}
