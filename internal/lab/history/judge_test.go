package history

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// held is a lease on "a" that was watched from its grant until its Unlock.
func held(kind Kind, fence uint64, from, to time.Duration, edits ...func(*Lease)) Lease {
	l := Lease{
		ID: strconv.FormatUint(fence, 10), Kind: kind, Names: []string{"a"}, Permits: 2, Weight: 1, Fence: fence,
		Asked: from - 1, Granted: from, Seen: to, Promised: to + 100, GivenUp: to,
	}
	for _, edit := range edits {
		edit(&l)
	}
	return l
}

func killed(l *Lease)   { l.GivenUp = 0 }
func detached(l *Lease) { l.Detached = true }
func single(l *Lease)   { l.Permits = 1 }

// weighs takes that many of four permits.
func weighs(weight int) func(*Lease) { return func(l *Lease) { l.Weight, l.Permits = weight, 4 } }

func downgraded(at time.Duration) func(*Lease) { return func(l *Lease) { l.Downgraded = at } }

// unseen is a lease that had expired when its client, paused since asking, first looked.
func unseen(asked time.Duration) func(*Lease) {
	return func(l *Lease) { l.Asked, l.Seen, l.Promised = asked, 0, 0 }
}
func on(names ...string) func(*Lease)          { return func(l *Lease) { l.Names = names } }
func resumes(id string) func(*Lease)           { return func(l *Lease) { l.Resumes = id } }
func holdUntil(end time.Duration) func(*Lease) { return func(l *Lease) { l.HeldUntil = end } }
func leases(ls ...Lease) History               { return History{Leases: ls} }
func revoked(r Revocation, ls ...Lease) History {
	return History{Leases: ls, Revocations: []Revocation{r}}
}
func sighted(s Sighting, ls ...Lease) History { return History{Leases: ls, Sightings: []Sighting{s}} }

func asked(at time.Duration) func(*Lease) { return func(l *Lease) { l.Asked = at } }
func by(client int) func(*Lease)          { return func(l *Lease) { l.Client = client } }

func proclaimed(returned ...time.Duration) func(*Lease) {
	return func(l *Lease) { l.Proclaimed = returned }
}

// aimed is a Revoke from 15 to 20 that returned nil.
func aimed(client int, fence uint64, read time.Duration) Revocation {
	return Revocation{"a", 15, 20, true, &Target{Holder{client, fence}, read}}
}

func term(fence uint64, version int) Term { return Term{Holder{0, fence}, version, 70} }

// watched has three terms. The second has the versions 0 to 3, and the Proclaim of 2 failed.
func watched(terms ...Term) History {
	h := leases(held(Leader, 1, 10, 20), held(Leader, 3, 30, 40, proclaimed(32, 0, 36)), held(Leader, 5, 50, 60))
	h.Watches = []Watch{{"a", "Observe", terms}}
	return h
}

func calm(from, to time.Duration, h History) History {
	return edited(h, func(h *History) { h.Calm = []Period{{from, to}} })
}

func healed(at time.Duration, clients int, names ...string) History {
	return History{Leases: []Lease{held(Mutex, 1, 10, 20)}, Healed: at, Clients: clients, Names: names}
}

func vacant(v Vacancy, ls ...Lease) History { return History{Leases: ls, Vacancies: []Vacancy{v}} }

func edited(h History, edit func(*History)) History {
	edit(&h)
	return h
}

func excused(h History, e Excuse) History {
	return edited(h, func(h *History) { h.Excuses = []Excuse{e} })
}

func waited(asked time.Duration) func(*Lease) {
	return func(l *Lease) { l.Asked, l.Waited = asked, true }
}

// passed has a lease asked for at 29 granted before one that waited, in a calm from 5 to 100.
func passed(passer, waiter Kind, edits ...func(*Lease)) History {
	return History{
		Leases: []Lease{held(passer, 1, 30, 40), held(waiter, 2, 50, 60, edits...)},
		Calm:   []Period{{1, 2}, {5, 100}}, Patience: 50, HeadStart: 5,
	}
}

// passedPermit is passed for two leases of those weights.
func passedPermit(passer, waiter int) History {
	return edited(passed(Permit, Permit, waited(10), weighs(waiter)), func(h *History) { weighs(passer)(&h.Leases[0]) })
}

func TestOnlyRivalsThatMetInACalmCountAsOrderedPairs(t *testing.T) {
	h := leases(held(Mutex, 1, 30, 40, waited(10)), held(Mutex, 2, 50, 60, waited(20)), held(Mutex, 3, 70, 80, waited(35)))
	for end, want := range map[time.Duration]int{100: 2, 45: 1, 25: 0} {
		if h.Calm = []Period{{5, end}}; h.OrderedPairs() != want {
			t.Errorf("calm until %d: got %d pairs, want %d", end, h.OrderedPairs(), want)
		}
	}
}

func TestOnlyStepsBetweenLeasesCountAsWatchedMoves(t *testing.T) {
	h := calm(25, 100, watched(term(1, 0), term(2, 0), term(3, 0), term(3, 0), term(3, 1)))
	if all, inCalm := h.WatchedMoves("Observe"); all != 2 || inCalm != 1 {
		t.Errorf("got %d moves, %d of them in a calm", all, inCalm)
	}
	if all, _ := h.WatchedMoves("Watch"); all != 0 {
		t.Errorf("got %d moves of another call", all)
	}
}

func TestBadHistoriesBreakTheirInvariant(t *testing.T) {
	for name, test := range map[string]struct {
		want    Invariant
		history History
	}{
		"two mutexes":                    {Exclusion, leases(held(Mutex, 1, 10, 30), held(Mutex, 2, 20, 40))},
		"reader under a writer":          {Exclusion, leases(held(Writer, 1, 10, 50), held(Reader, 2, 20, 30))},
		"permit beside a reader":         {Exclusion, leases(held(Reader, 1, 10, 30), held(Permit, 2, 20, 40))},
		"one permit held twice":          {Exclusion, leases(held(Permit, 1, 10, 30, single), held(Permit, 2, 20, 40, single))},
		"sets that share a name":         {Exclusion, leases(held(Multi, 1, 10, 30, on("a", "b")), held(Multi, 2, 20, 40, on("b", "c")))},
		"inside a dead holder's promise": {Exclusion, leases(held(Mutex, 1, 10, 20, killed), held(Mutex, 2, 90, 95))},
		"revoked but seen valid":         {Exclusion, revoked(Revocation{"a", 15, 60, true, nil}, held(Mutex, 1, 10, 40), held(Mutex, 2, 30, 50))},
		"revocation of another name":     {Exclusion, revoked(Revocation{"b", 25, 26, true, nil}, held(Mutex, 1, 10, 20, killed), held(Mutex, 2, 30, 50))},
		"revocation before the call":     {Exclusion, revoked(Revocation{"a", 2, 3, true, nil}, held(Mutex, 1, 10, 20, killed), held(Mutex, 2, 30, 50))},
		"revocation after the rival":     {Exclusion, revoked(Revocation{"a", 60, 61, true, nil}, held(Mutex, 1, 10, 20, killed), held(Mutex, 2, 30, 50))},

		"three on two permits": {Capacity, leases(held(Permit, 1, 10, 50), held(Permit, 2, 20, 50), held(Permit, 3, 30, 50))},

		"two weights above the size": {Capacity, leases(held(Permit, 1, 10, 50, weighs(3)), held(Permit, 2, 20, 50, weighs(2)))},
		"three weights above it":     {Capacity, leases(held(Permit, 1, 10, 50, weighs(2)), held(Permit, 2, 20, 50, weighs(2)), held(Permit, 3, 30, 50, weighs(1)))},
		"heavy below a heavy":        {FenceOrder, leases(held(Permit, 2, 10, 20, weighs(3)), held(Permit, 3, 11, 21, weighs(1)), held(Permit, 1, 30, 40, weighs(2), asked(5)))},
		"heavy passed by a light":    {Order, passedPermit(1, 4)},

		"reader before the downgrade":    {Exclusion, leases(held(Writer, 1, 10, 50, downgraded(30)), held(Reader, 2, 29, 40))},
		"writer at the downgrade":        {Exclusion, leases(held(Writer, 1, 10, 50, downgraded(30)), held(Writer, 2, 30, 31))},
		"writer after a dead downgrader": {Exclusion, leases(held(Writer, 1, 10, 30, downgraded(30), killed), held(Writer, 2, 90, 95))},
		"the last permit's fence falls":  {FenceOrder, leases(held(Permit, 1, 5, 50), held(Permit, 3, 10, 20), held(Permit, 2, 30, 40))},
		"reader below a downgrader":      {FenceOrder, leases(held(Writer, 2, 10, 50, downgraded(20)), held(Reader, 1, 30, 40))},
		"downgrader below a reader":      {FenceOrder, leases(held(Reader, 2, 10, 20), held(Writer, 1, 30, 50, downgraded(40)))},

		"falling fence":            {FenceOrder, leases(held(Mutex, 2, 10, 20), held(Mutex, 1, 30, 40))},
		"repeated fence":           {FenceOrder, leases(held(Mutex, 1, 10, 20), held(Mutex, 1, 30, 40))},
		"writer below one reader":  {FenceOrder, leases(held(Reader, 5, 10, 20), held(Reader, 1, 12, 22), held(Writer, 3, 30, 40))},
		"unseen, but asked later":  {FenceOrder, leases(held(Mutex, 2, 10, 20), held(Mutex, 1, 30, 40, unseen(25)))},
		"below an unseen lease":    {FenceOrder, leases(held(Mutex, 2, 10, 20, unseen(5)), held(Mutex, 1, 30, 40))},
		"write on a stale version": {KeptWrites, History{Writes: []Write{{Name: "a"}, {Name: "a"}}}},

		"inside a minimum hold":        {MinHold, leases(held(Mutex, 1, 10, 20, holdUntil(50)), held(Mutex, 2, 30, 40))},
		"taken while detached":         {Parked, leases(held(Mutex, 1, 10, 20, detached), held(Mutex, 2, 30, 40))},
		"taken before the resume":      {Parked, leases(held(Mutex, 1, 10, 20, detached), held(Mutex, 2, 30, 40), held(Mutex, 3, 50, 60, resumes("1")))},
		"key lost, not yet claimed":    {Parked, takenWhileDetached(Period{15, 16}, 35)},
		"claimed, key lost later":      {Parked, takenWhileDetached(Period{35, 36}, 25)},
		"claimed, an earlier key lost": {Parked, takenWhileDetached(Period{1, 5}, 25)},
		"resumed twice":                {OneResume, resumedTwice(Period{1, 5})},
		"outlives its revocation":      {Revoked, revoked(Revocation{"a", 15, 20, true, nil}, held(Mutex, 1, 10, 30))},
		"another named as leader":      {OneLeader, sighted(Sighting{"a", 15, 20, "7", 0}, held(Leader, 1, 10, 30))},
		"name never granted again":     {Progress, healed(5, 1, "a", "b")},
		"client never served":          {Progress, healed(5, 2, "a")},
		"granted only before":          {Progress, healed(15, 0, "a")},
		"none in a long calm":          {Progress, edited(healed(5, 0, "a"), func(h *History) { h.Calm, h.Patience = []Period{{30, 80}}, 50 })},

		"held lock called free":     {TrueReads, vacant(Vacancy{"a", "List", 15, 20}, held(Mutex, 1, 10, 30))},
		"free behind a short lease": {TrueReads, vacant(Vacancy{"a", "List", 25, 26}, held(Reader, 1, 10, 30), held(Reader, 2, 12, 14))},
		"excuse is over":            {TrueReads, excused(vacant(Vacancy{"a", "List", 15, 20}, held(Mutex, 1, 10, 30)), Excuse{TrueReads, Period{1, 19}})},
		"excuse is for another":     {TrueReads, excused(vacant(Vacancy{"a", "List", 15, 20}, held(Mutex, 1, 10, 30)), Excuse{Order, Period{1, 99}})},

		"permit below one that is over": {FenceOrder, leases(held(Permit, 3, 10, 20), held(Permit, 2, 30, 40))},
		"permit below one beside it":    {FenceOrder, leases(held(Permit, 2, 10, 50, weighs(3)), held(Permit, 1, 20, 50, weighs(1)))},
		"permit with the same fence":    {FenceOrder, leases(held(Permit, 1, 10, 50), held(Permit, 1, 20, 50))},

		"outlives a Revoke":             {Revoked, revoked(aimed(0, 1, 12), held(Mutex, 1, 10, 30))},
		"only the named permit counts":  {Revoked, revoked(aimed(0, 2, 12), held(Permit, 1, 5, 30), held(Permit, 2, 10, 30))},
		"Revoke freed another client's": {Exclusion, revoked(aimed(7, 9, 12), held(Mutex, 1, 10, 14, killed), held(Mutex, 2, 30, 50))},

		"value from before a Proclaim":     {NewValue, sighted(Sighting{"a", 15, 20, "1", 0}, held(Leader, 1, 10, 30, proclaimed(12)))},
		"value of a failed Proclaim stays": {NewValue, sighted(Sighting{"a", 15, 20, "1", 1}, held(Leader, 1, 10, 30, proclaimed(0, 12)))},

		"watched fence falls":           {WatchOrder, watched(term(3, 0), term(1, 0))},
		"watched value goes back":       {WatchOrder, watched(term(3, 2), term(3, 1))},
		"back, behind an attempt":       {WatchOrder, watched(term(5, 0), term(2, 0), term(3, 3))},
		"term missed":                   {WatchGaps, calm(5, 100, watched(term(1, 0), term(5, 0)))},
		"campaign's value missed":       {WatchGaps, calm(5, 100, watched(term(1, 0), term(3, 1)))},
		"last value missed":             {WatchGaps, calm(5, 100, watched(term(3, 2), term(5, 0)))},
		"term shown with a wrong fence": {WatchGaps, calm(5, 100, watched(term(1, 0), term(4, 0), term(5, 0)))},

		"waiter passed":           {Order, passed(Mutex, Mutex, waited(10))},
		"writer passed by reader": {Order, passed(Reader, Writer, waited(10))},
	} {
		if got := Judge(test.history); len(got) != 1 || got[0].Invariant != test.want {
			t.Errorf("%s: got %v, want one violation of %q", name, got, test.want)
		}
	}
}

// takenWhileDetached has a rival come at 30, beside a loss of keys and a call of Resume that fails.
func takenWhileDetached(loss Period, claim time.Duration) History {
	h := leases(held(Mutex, 1, 10, 20, detached), held(Mutex, 2, 30, 40))
	h.KeyLosses, h.Claims = []Period{loss}, map[string]time.Duration{"1": claim}
	return h
}

func resumedTwice(loss Period) History {
	h := leases(held(Mutex, 2, 30, 40, resumes("1")), held(Mutex, 3, 50, 60, resumes("1")))
	h.Guards.Losses = []Loss{{Period: loss}}
	return h
}

func TestGoodHistoriesPass(t *testing.T) {
	for name, history := range map[string]History{
		"freed after its key was lost": takenWhileDetached(Period{15, 16}, 25),
		"resumed again after old data": edited(resumedTwice(Period{1, 5}), func(h *History) { h.Setbacks = []Period{{42, 45}} }),

		"one after another":         leases(held(Mutex, 2, 20, 30), held(Mutex, 1, 10, 20)),
		"different names":           leases(held(Mutex, 2, 10, 30), held(Mutex, 1, 20, 40, on("b"))),
		"readers share":             leases(held(Reader, 2, 10, 30), held(Reader, 1, 20, 40)),
		"permits rotate":            leases(held(Permit, 3, 10, 30), held(Permit, 2, 20, 50, asked(5)), held(Permit, 1, 40, 60, asked(10))),
		"after a dead holder":       leases(held(Mutex, 1, 10, 20, killed), held(Mutex, 2, 121, 130)),
		"paused before it looked":   leases(held(Mutex, 2, 10, 40), held(Mutex, 1, 30, 31, unseen(5))),
		"after a minimum hold":      leases(held(Mutex, 1, 10, 20, holdUntil(25)), held(Mutex, 2, 30, 40)),
		"passed on twice":           leases(held(Mutex, 1, 10, 20, detached), held(Mutex, 2, 30, 40, resumes("1"), detached), held(Mutex, 3, 50, 60, resumes("2"))),
		"resumed again after loss":  resumedTwice(Period{42, 45}),
		"resumed, then free":        leases(held(Mutex, 1, 10, 20, detached), held(Mutex, 2, 30, 40, resumes("1")), held(Mutex, 3, 50, 60)),
		"revoked holder heard":      revoked(Revocation{"a", 25, 28, true, nil}, held(Mutex, 1, 10, 26, killed), held(Mutex, 2, 30, 50)),
		"failed revocation landed":  revoked(Revocation{"a", 12, 14, false, nil}, held(Mutex, 1, 10, 20, killed, holdUntil(90)), held(Mutex, 2, 30, 50)),
		"granted during revocation": revoked(Revocation{"a", 5, 15, true, nil}, held(Mutex, 1, 10, 30)),
		"leader named":              sighted(Sighting{"a", 15, 20, "1", 0}, held(Leader, 1, 10, 30)),
		"leader changed meanwhile":  sighted(Sighting{"a", 15, 40, "2", 0}, held(Leader, 1, 10, 30)),
		"writes in a chain":         {Writes: []Write{{Name: "a"}, {Name: "b"}, {Name: "a", Base: 1}}},
		"served after healing":      healed(5, 1, "a"),
		"none in a short calm":      edited(healed(5, 0, "a"), func(h *History) { h.Calm, h.Patience = []Period{{30, 79}}, 50 }),
		"served in a long calm":     edited(healed(5, 1, "a"), func(h *History) { h.Calm, h.Patience = []Period{{5, 80}}, 50 }),
		"freed during the read":     vacant(Vacancy{"a", "List", 15, 40}, held(Mutex, 1, 10, 30)),
		"taken during the read":     vacant(Vacancy{"a", "List", 5, 20}, held(Mutex, 1, 10, 30)),
		"excused read":              excused(vacant(Vacancy{"a", "List", 15, 20}, held(Mutex, 1, 10, 30)), Excuse{TrueReads, Period{1, 20}}),
		"passed within the skew":    passed(Mutex, Mutex, waited(25)),
		"queued before the calm":    passed(Mutex, Mutex, waited(4)),
		"passed after the calm":     edited(passed(Mutex, Mutex, waited(10)), func(h *History) { h.Calm[1].To = 30 }),
		"passed a revoked waiter":   edited(passed(Mutex, Mutex, waited(10)), func(h *History) { h.Revocations = []Revocation{{"a", 20, 21, true, nil}} }),
		"passed a slow try":         passed(Mutex, Mutex, func(l *Lease) { l.Asked = 10 }),
		"passed a set":              passed(Mutex, Multi, waited(10)),
		"reader passed a reader":    passed(Reader, Reader, waited(10)),

		"weights fill the size":       leases(held(Permit, 1, 10, 50, weighs(3)), held(Permit, 2, 20, 50, weighs(1))),
		"heavy after heavy":           leases(held(Permit, 1, 10, 20, weighs(4)), held(Permit, 2, 20, 30, weighs(4))),
		"passed with room for both":   passedPermit(2, 2),
		"reader joins a downgrader":   leases(held(Writer, 1, 10, 50, downgraded(30)), held(Reader, 2, 30, 60)),
		"writer after a downgrader":   leases(held(Writer, 1, 10, 50, downgraded(30)), held(Writer, 2, 50, 60)),
		"downgraded after its end":    leases(held(Writer, 1, 10, 20, killed, downgraded(200)), held(Writer, 2, 130, 210)),
		"permit asked for earlier":    leases(held(Permit, 1, 5, 50), held(Permit, 3, 10, 20), held(Permit, 2, 30, 40, asked(8))),
		"readers with the same fence": leases(held(Reader, 1, 10, 30), held(Reader, 1, 11, 40)),

		"holder heard a Revoke":      revoked(aimed(0, 1, 12), held(Mutex, 1, 10, 16, killed), held(Mutex, 2, 30, 50, by(1))),
		"Revoke of an earlier lease": revoked(aimed(0, 1, 12), held(Mutex, 2, 10, 30)),
		"Revoke of another client":   revoked(aimed(1, 1, 12), held(Mutex, 1, 10, 30)),
		"Revoke of an attempt":       revoked(aimed(0, 1, 8), held(Mutex, 1, 10, 30)),

		"proclaimed value read":      sighted(Sighting{"a", 15, 20, "1", 1}, held(Leader, 1, 10, 30, proclaimed(12))),
		"proclaimed during the read": sighted(Sighting{"a", 15, 20, "1", 0}, held(Leader, 1, 10, 30, proclaimed(16))),
		"failed Proclaim not read":   sighted(Sighting{"a", 15, 20, "1", 0}, held(Leader, 1, 10, 30, proclaimed(0))),
		"failed Proclaim read":       sighted(Sighting{"a", 15, 20, "1", 1}, held(Leader, 1, 10, 30, proclaimed(0))),

		"all watched":                 calm(5, 100, watched(term(1, 0), term(3, 0), term(3, 1), term(3, 2), term(3, 3), term(5, 0))),
		"failed Proclaim not watched": calm(5, 100, watched(term(3, 1), term(3, 3))),
		"term shown again":            calm(5, 100, watched(term(1, 0), term(1, 0))),
		"attempt with a low fence":    watched(term(3, 0), term(2, 0), term(5, 0)),
		"missed before the calm":      calm(15, 100, watched(term(1, 0), term(5, 0))),
		"missed after the calm":       calm(5, 65, watched(term(1, 0), term(5, 0))),
	} {
		if got := Judge(history); len(got) != 0 {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestSweepAgreesWithComparingEveryPair(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 2000 {
		var h History
		for i := range 4 {
			from := time.Duration(10*(2+random.IntN(30)) + i)
			kind := []Kind{Reader, Reader, Writer}[random.IntN(3)]
			h.Leases = append(h.Leases, held(kind, random.Uint64N(20), from, from+1+time.Duration(random.IntN(60))))
		}
		want := map[Invariant]bool{}
		for _, a := range h.Leases {
			for _, b := range h.Leases {
				if a.Granted < b.Granted && (a.Kind == Writer || b.Kind == Writer) {
					want[Exclusion] = want[Exclusion] || b.Granted < a.GivenUp
					want[FenceOrder] = want[FenceOrder] || b.Fence <= a.Fence
				}
			}
		}
		got := Judge(h)
		for _, invariant := range []Invariant{Exclusion, FenceOrder} {
			if slices.ContainsFunc(got, func(v Violation) bool { return v.Invariant == invariant }) != want[invariant] {
				t.Fatalf("%q broken: want %v, got %v in %v", invariant, want[invariant], got, h.Leases)
			}
		}
	}
}

func TestViolationShowsBothIntervals(t *testing.T) {
	text := Judge(leases(held(Mutex, 1, time.Second, 3*time.Second), held(Mutex, 2, 2*time.Second, 4*time.Second)))[0].String()
	for _, want := range []string{"[1.000000s, 3.000000s] overlaps [2.000000s, 4.000000s]", "fence 1:", "fence 2:"} {
		if !strings.Contains(text, want) {
			t.Errorf("%q is missing from %s", want, text)
		}
	}
}
