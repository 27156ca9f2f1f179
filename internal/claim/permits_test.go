package claim

// A permit "x" of weight 1 on five nodes, in a semaphore of size 2.

import (
	"strings"
	"testing"
	"time"
)

var permitTerms = Terms{TTL: 20 * step, Guard: 30 * step, Validity: 20 * step, Size: 2}

type permit struct{ Claim }

func newPermit() *permit { return &permit{new(Desk).Claim(&permitTerms, &Rule{Nodes: 5})} }

// grant is answered at once.
func (p *permit) grant(sent Instant, nodes NodeSet, company Company) {
	offer := Offer{Floor: 1, Fence: sent.Microseconds(), Company: company}.AsOf(sent, permitTerms.Guard)
	p.Confirm(sent, nodes, Vote{Until: sent.Add(permitTerms.Validity), Offer: offer})
}

// censusOf takes each node's holders, one letter for each.
func censusOf(lists ...string) *Census {
	s := new(Census)
	for node, list := range lists {
		for owner := range strings.SplitSeq(list, "") {
			s.Add(node, owner, 1)
		}
	}
	return s
}

func TestPermitNeedsNoCensusOnlyIfAMajorityHadTheSameHoldersAllAlong(t *testing.T) {
	same := Company{Digest: 7, Quiet: 5 * step}
	for name, c := range map[string]struct {
		third       Company
		sent, asked time.Duration
		want        Phase
	}{
		"the same holders":            {same, 0, 4 * step, Held},
		"other holders":               {Company{Digest: 8, Quiet: 5 * step}, 0, 0, Asking},
		"a recent lapse":              {Company{Digest: 7}, 0, 0, Asking},
		"one may have lapsed by now":  {same, 0, 5 * step, Asking},
		"the grant of a later asking": {same, step, step, Asking},
	} {
		p := newPermit()
		p.grant(start, First(2), same)
		p.grant(start.Add(c.sent), Only(2), c.third)
		if p.Begin(start.Add(c.asked), 1); p.Phase() != c.want {
			t.Errorf("%s: phase %d, want %d", name, p.Phase(), c.want)
		}
	}
}

func TestCensusCountsEveryHolderThatAMajorityDoesNotRuleOut(t *testing.T) {
	for name, c := range map[string]struct {
		granted NodeSet
		lists   []string
		want    Fit
	}{
		"one other":                     {First(3), []string{"ax", "x", "x"}, Fits},
		"two others that may hold":      {First(3), []string{"ax", "bx", "x"}, Youngest},
		"one of them younger":           {First(3), []string{"ax", "xy", "x"}, Outnumbered},
		"both ruled out":                {First(4), []string{"ax", "bx", "x", "x"}, Fits},
		"a node that lacks our seat":    {First(4), []string{"ax", "bx", "x", ""}, Youngest},
		"a node that had not granted":   {First(3), []string{"ax", "bx", "x", "x", "x"}, Youngest},
		"too few nodes have our seat":   {First(3), []string{"x", "x", "a"}, Uncounted},
		"too few of them have answered": {First(3), []string{"x", "x"}, Uncounted},
	} {
		p := newPermit()
		p.grant(start, c.granted, Company{})
		p.BeginCensus(start)
		p.grant(start, First(5)&^c.granted, Company{}) // Too late for this census.
		got := p.Count(start, censusOf(c.lists...), "x")
		if p.Begin(start, 1); got != c.want || (p.Phase() == Held) != (got == Fits) {
			t.Errorf("%s: got %d and phase %d, want %d", name, got, p.Phase(), c.want)
		}
	}
}

func TestCensusCountsWhatHasLapsedSinceTheLastLook(t *testing.T) {
	p, s := newPermit(), censusOf("x", "x", "x")
	p.grant(start, First(3), Company{Lapses: 5})
	s.Lapses = [MaxNodes]uint64{5, 5, 7} // Two holders may have moved to nodes that had answered.
	for _, want := range []Fit{Outnumbered, Fits} {
		p.BeginCensus(start)
		if got := p.Count(start, s, "x"); got != want {
			t.Fatalf("got %d, want %d", got, want)
		}
	}
}

func TestCensusEndsWithTheGrantsThatItWasTakenUnder(t *testing.T) {
	p, later := newPermit(), start.Add(permitTerms.Validity)
	p.grant(start, First(3), Company{})
	p.BeginCensus(start)
	if p.Count(start, censusOf("x", "x", "x"), "x") != Fits {
		t.Fatal("it does not fit alone")
	}
	p.grant(later, First(3), Company{})
	if p.Counted(later) || p.Count(later, censusOf("x", "x", "x"), "x") != Uncounted {
		t.Fatal("new seats count under an old census")
	}
}

func TestPermitRisesAboveThoseThatLeftBeforeItsCensus(t *testing.T) {
	p, s := newPermit(), censusOf("x", "x", "x")
	p.grant(start, First(3), Company{})
	p.BeginCensus(start)
	s.Gone = start.Microseconds()
	if fit, win := p.Count(start, s, "x"), p.Begin(start, 1); fit != Fits || win.Fence != 0 {
		t.Fatalf("got %d and %+v, want a fit with no proven fence", fit, win)
	}
}
