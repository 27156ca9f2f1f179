package node

import (
	"strings"
	"testing"
)

// says is the opinion of a Sentinel that lists those ids, each one letter long.
func says(self, addr string, epoch int, ids string) *opinion {
	o := &opinion{self: self, members: []Member{{Addr: addr, Role: "master", epoch: epoch, slots: [][2]int{{0, 0}}}}}
	for id := range strings.SplitSeq(ids, "") {
		o.members = append(o.members, Member{Role: "sentinel", id: id, judge: true})
	}
	return o
}

func TestMinorityOfSentinelsConfirmsNoMaster(t *testing.T) {
	runs := map[string]string{"name": "run", "ip": "run"}
	for name, s := range map[string]*survey{
		"one has a short list":        {opinions: []*opinion{says("a", "ip", 0, "abcdefg"), says("b", "ip", 0, "abcdefg"), says("c", "ip", 0, "abc")}},
		"the last survey found more":  {counted: 5, opinions: []*opinion{says("a", "ip", 0, "abc"), says("b", "ip", 0, "abc")}},
		"one has missed the failover": {runs: runs, opinions: []*opinion{says("a", "name", 0, "abc"), says("b", "ip", 1, "abc")}},
		"they hide their epochs":      {runs: runs, opinions: []*opinion{says("a", "name", -1, "abc"), says("b", "ip", -1, "abc")}},
	} {
		if found, err := s.sentinelsMaster(new(group), 1); err == nil {
			t.Errorf("%s: confirmed %s", name, found.Addr)
		}
	}
}

func TestMasterWithSeveralNamesMustKeepItsRunID(t *testing.T) {
	s := &survey{runs: map[string]string{"name": "run", "ip": "run"}, opinions: []*opinion{says("a", "name", 1, "abc"), says("b", "ip", 1, "abc")}}
	found, err := s.sentinelsMaster(new(group), 1)
	if err != nil || found.check(Facts{RunID: "run"}) != nil || found.check(Facts{RunID: "another"}) == nil {
		t.Fatalf("found %+v, %v", found, err)
	}
}

func TestPeersAreTakenForGoneOnlyByThreeThatAgree(t *testing.T) {
	const all = "abcdefg"
	three := func(lastNames, lastLists string) []*opinion {
		return []*opinion{says("a", "ip", 0, all), says("b", "ip", 0, all), says("c", lastNames, 0, lastLists)}
	}
	for name, c := range map[string]struct {
		opinions     []*opinion
		quiet        string
		most, listed int
		confirms     bool
	}{
		"four were replaced":       {three("ip", "abc"), "defg", 3, 3, true},
		"one of them is heard":     {three("ip", "abc"), "def", 3, 3, false},
		"no list is whole":         {three("ip", "abcd"), "defg", 3, 3, false},
		"one has just started":     {three("ip", "c"), "defg", 3, 3, false},
		"one names another master": {append(three("ip", "abcd"), says("d", "other", 1, "abcdefgh")), "efgh", 4, 3, false},
		"six have answered before": {three("ip", "abc"), "defg", 6, 3, false},
		"the address lists six":    {three("ip", "abc"), "defg", 3, 6, false},
		"only two answer":          {[]*opinion{says("a", "ip", 0, all), says("b", "ip", 0, "ab")}, "cdefg", 2, 1, false},
	} {
		for _, o := range c.opinions {
			for i, m := range o.members {
				o.members[i].quiet = strings.Contains(c.quiet, m.id)
			}
		}
		if _, err := (&survey{opinions: c.opinions}).sentinelsMaster(&group{most: c.most}, c.listed); (err == nil) != c.confirms {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
