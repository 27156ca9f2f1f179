// The broken variants of the rules that say what a server, a stray or a few Sentinels are believed.

package faultcheck

import "github.com/redlock/redlock/internal/lab/history"

const (
	vetLua  = "lua/vet.lua"
	trustGo = "internal/voter/trust.go"
)

var alwaysAble = patch{"internal/panel/visit.go", "return v.VotesWithin(soon)", "return true"}

var trustVariants = []Variant{
	{Name: "no pulse", Breaks: history.Exclusion, Faults: []string{"flush and restore", "restore in place"}, patches: []patch{
		{"lua/pulse.lua", "' '), wentBack", "' '), false"},
	}},
	{Name: "a crowd believed whatever its age", Breaks: history.Capacity, Topology: "lone", Faults: []string{"restore in place"}, patches: []patch{
		{"lua/names.lua", "or seats.areSealed(name)", "or true"},
		{"lua/crowd.lua", "    crowd.empty(name, letter)\n", ""},
	}},
	{Name: "no marker", Breaks: history.Exclusion, Faults: []string{"delete by pattern"}, patches: []patch{
		{"internal/voter/vet.go", "return !hasPast && errs[0] == nil, err", "return false, err"},
	}},
	{
		Name: "a record from another member believed", Breaks: history.Exclusion, Topology: "cluster", RollCall: true, Faults: []string{"slot moves unseen"},
		patches: []patch{{vetLua, "forgot(trace == 'promotion' and trace or 'slot')", "return"}},
	},
	shownBy("young server", "a young server guarded only from its start", history.Exclusion,
		patch{trustGo, "v.forgotAt+max(v.past.Found, 0)", "v.forgotAt"}),
	{Name: "an idle server believed under a new address", Breaks: history.Exclusion, Faults: []string{"examined spare"}, patches: []patch{
		{vetLua, "elseif isNewAddress and held[2]", "elseif false and held[2]"},
	}},
	{Name: "a stray's list that wins by its order of arrival", Breaks: history.Recovers, Faults: []string{"stray list"}, patches: []patch{
		{"lua/checkin.lua", "senior = l.rank < rank or l.rank == rank and before", "senior = before"},
	}},
	{Name: "a list written by a client that cannot lock", Breaks: history.Recovers, Faults: []string{"stray list"}, patches: []patch{alwaysAble}},
	{Name: "a longer guard applied to an earlier loss", Breaks: history.Recovers, Faults: []string{"stray guard"}, patches: []patch{
		{trustGo, "if at < g.Since {", "if false {"},
		alwaysAble, // That would keep the stray's guard off the nodes.
	}},
	{Name: "servers that stand in for Sentinels unchecked", Breaks: history.Exclusion, Topology: "sentinel", Faults: []string{"split a group"}, patches: []patch{
		{"internal/node/servers.go", "s.standIn.doubt(g.noted, s.leaseLasts); err != nil", "s.standIn.doubt(g.noted, s.leaseLasts); false"},
	}},
	{Name: "servers that never stand in for Sentinels", Breaks: history.Recovers, Topology: "sentinel", Faults: []string{"lose two Sentinels"}, patches: []patch{
		{"internal/node/sentinel.go", "if doubt == nil {", "if doubt = errNotRedis; false {"},
	}},
}
