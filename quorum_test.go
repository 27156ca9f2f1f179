package redlock

import "testing"

// futures calls visit with every count that the round could end on.
func futures(votes tally, visit func(yes, no int)) {
	for yes := votes.yes; yes <= votes.nodes; yes++ {
		for no := votes.no; yes+no+votes.failed <= votes.nodes; no++ {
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
			votes := tally{nodes, code % (nodes + 1), code / (nodes + 1) % (nodes + 1), code / (nodes + 1) / (nodes + 1)}
			if votes.yes+votes.no+votes.failed > nodes {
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
			got := verdicts{votes.won(), votes.lost(), votes.decided(), votes.reached(), votes.unreachable(), votes.complete()}
			if got != want {
				t.Fatalf("%+v: got %+v, want %+v", votes, got, want)
			}
		}
	}
}
