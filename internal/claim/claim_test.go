package claim

// A claim on three nodes, under every order of a small set of messages, beside a
// plain second version of the rules.

import (
	"slices"
	"testing"
	"time"
)

const step = time.Second

// Messages are all sent at start, and each takes one step to handle.
var (
	start = Instant{Mono: time.Hour, Wall: 1000 * time.Hour}
	terms = Terms{TTL: 6 * step, Guard: 30 * step, Validity: 6 * step}
)

// story is a claim, and what the plain version makes of the same messages.
type story struct {
	Claim
	now      Instant
	promised [3]time.Duration // By node, from start.
	revoked  bool
	began    bool
	ended    bool
}

type message struct {
	name    string
	deliver func(*story)
}

func (s *story) elapsed() time.Duration { return s.now.Mono - start.Mono }

func (s *story) hasMajority() bool {
	return len(slices.DeleteFunc(slices.Clone(s.promised[:]), func(d time.Duration) bool { return d <= s.elapsed() })) >= 2
}

var goodOffer = Offer{Floor: 1, Fence: start.Microseconds()}

func grant(name string, node int, validity time.Duration, weight Weight) message {
	return message{name, func(s *story) {
		s.Confirm(s.now, Only(node), Vote{Until: start.Add(validity), Offer: goodOffer, Weight: weight})
		if weight == Full || s.promised[node] > s.elapsed() {
			s.promised[node] = max(s.promised[node], validity)
		}
	}}
}

func handOff(name string, node int, proposal uint64) message {
	return message{name, func(s *story) {
		s.HandOff(s.now, node, proposal, goodOffer, 0, nil)
		if proposal == goodOffer.Fence {
			s.promised[node] = max(s.promised[node], terms.Validity)
		}
	}}
}

func gone(name string, node int) message {
	return message{name, func(s *story) {
		s.KeyGone(s.now, Only(node))
		s.promised[node] = 0
	}}
}

var revocation = message{"revoked", func(s *story) {
	s.Revoke(s.now)
	s.revoked = true
}}

// orders calls visit with every order of messages.
func orders(messages []message, fixed int, visit func([]message)) {
	if fixed == len(messages) {
		visit(messages)
	}
	for i := fixed; i < len(messages); i++ {
		messages[fixed], messages[i] = messages[i], messages[fixed]
		orders(messages, fixed+1, visit)
		messages[fixed], messages[i] = messages[i], messages[fixed]
	}
}

// play delivers the messages, and returns what went wrong first.
func (s *story) play(messages []message) (fault string) {
	s.Sent(start, goodOffer.Fence, true)
	endings := 0
	for _, m := range messages {
		s.now = s.now.Add(step)
		s.ended = s.ended || s.began && !s.hasMajority()
		m.deliver(s)
		wins := !s.began && s.hasMajority() && !s.revoked
		if s.Phase() == Asking {
			s.Begin(s.now, 1)
		}
		s.began = s.began || wins
		s.ended = s.ended || s.began && (s.revoked || !s.hasMajority())
		held, effects := s.Tick(s.now), s.TakeEffects()
		if effects.Ended {
			endings++
		}
		switch {
		case held != (s.began && !s.ended):
			return "it is held, or not, wrongly after " + m.name
		case (endings == 1) != s.ended || endings > 1:
			return "its end is not reported once, after " + m.name
		case held && s.Until().Mono-start.Mono != slices.Sorted(slices.Values(s.promised[:]))[1]:
			return "it does not last as long as the second node's promise, after " + m.name
		case wins && (!effects.Review || effects.Due > s.Until().Mono):
			return "nobody will notice its end, after " + m.name
		}
	}
	return ""
}

func TestLeaseLastsExactlyAsLongAsAMajorityInEveryOrder(t *testing.T) {
	t.Parallel()
	outcomes := map[Phase]int{}
	for _, messages := range [][]message{{
		grant("a grants", 0, 6*step, Full), grant("b grants", 1, 5*step, Full), handOff("c hands off", 2, goodOffer.Fence),
		grant("a renews", 0, 20*step, Full), grant("b reclaims", 1, 20*step, OnlyExtends), gone("a lost it", 0), revocation,
	}, {
		grant("a grants", 0, 4*step, Full), grant("a repeats", 0, 2*step, Full), grant("b grants", 1, 7*step, Full),
		grant("c reclaims", 2, 20*step, OnlyExtends), grant("a reclaims", 0, 20*step, OnlyExtends), grant("b renews", 1, 20*step, Full),
		handOff("c hands off to another entry", 2, 7), gone("c lost it", 2),
	}} {
		orders(messages, 0, func(order []message) {
			s := story{Claim: new(Desk).Claim(&terms, &Rule{Nodes: 3}), now: start}
			if fault := s.play(order); fault != "" {
				var names []string
				for _, m := range order {
					names = append(names, m.name)
				}
				t.Fatalf("%q: %s", names, fault)
			}
			outcomes[s.Phase()]++
		})
	}
	for _, phase := range []Phase{Asking, Held, Expired, Gone, Revoked} {
		if outcomes[phase] == 0 {
			t.Errorf("no order ends in phase %d: %v", phase, outcomes)
		}
	}
}

func TestOneRenewalIsAskedForUntilItLeaves(t *testing.T) {
	c := new(Desk).Claim(&terms, &Rule{Nodes: 3})
	c.Confirm(start, First(3), Vote{Until: start.Add(terms.Validity), Offer: goodOffer})
	c.Begin(start, 1)
	planned := c.TakeEffects()
	if planned.Due != start.Mono+terms.TTL/3 || planned.Slack <= 0 || planned.Slack > terms.TTL/30 {
		t.Fatalf("%+v: a renewal is due after a third of the TTL, and may be a little early", planned)
	}
	due := planned.Due - planned.Slack
	review := func(at time.Duration, force bool) bool {
		c.Review(start.Add(at-start.Mono), force, First(3))
		return c.TakeEffects().Renew
	}
	if review(due-1, false) || !review(due, false) || review(due, true) {
		t.Fatal("a renewal must be asked for when it is due, and only once")
	}
	if c.Renewing(start.Add(due - start.Mono)); !review(due, true) {
		t.Fatal("once it has left, a forced review must ask for another")
	}
}

// The holder may have been told Until already, and an early end lets a rival in.
func TestNewRuleDoesNotEndALeaseAtARefusalFromANodeThatItNeverHad(t *testing.T) {
	c := new(Desk).Claim(&terms, &Rule{Nodes: 3})
	c.Confirm(start, Only(1)|Only(2), Vote{Until: start.Add(terms.Validity), Offer: goodOffer})
	c.Begin(start, 1)
	c.Follow(&Rule{Nodes: 3, Needs: []Need{{Nodes: Only(0), Count: 1}}})
	c.KeyGone(start.Add(step), Only(0))
	if want := start.Add(terms.Validity); c.Phase() != Held || c.Until() != want {
		t.Errorf("phase %d until %v, want held until %v", c.Phase(), c.Until(), want)
	}
}

// movingLimit is a Limit that the test moves.
type movingLimit struct{ until Instant }

func (l *movingLimit) Until() Instant { return l.until }

func TestNewcomersLeaseFollowsItsLimitUpToThePromiseAndEndsWithIt(t *testing.T) {
	const ttl, pause = 10 * time.Second, 2 * time.Second
	for name, c := range map[string]struct{ limitStops, want time.Duration }{
		"the limit stops": {5 * time.Second, 5*time.Second + pause}, "it goes on": {time.Minute, ttl},
	} {
		lease, limit := new(Desk).Claim(&Terms{TTL: ttl, Fixed: true, Guard: ttl, Validity: ttl}, &Rule{Nodes: 1}), &movingLimit{start.Add(pause)}
		lease.Confirm(start, Only(0), Vote{Until: start.Add(ttl), Offer: Offer{Fence: 1}, Limit: limit})
		lease.Begin(start, ttl)
		lasted := time.Duration(0)
		for ; ; lasted += time.Second {
			now := start.Add(lasted)
			if lease.Lift(now); !lease.Tick(now) {
				break
			}
			if lease.Until().Left(now) > pause {
				t.Fatalf("%s: the lease reaches %v ahead", name, lease.Until().Left(now))
			}
			limit.until = start.Add(min(lasted, c.limitStops) + pause)
		}
		if lasted != c.want {
			t.Errorf("%s: the lease lasted %v, want %v", name, lasted, c.want)
		}
	}
}
