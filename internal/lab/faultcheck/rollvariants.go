// The broken variants of the roll call, one for each of its rules.

package faultcheck

import "github.com/redlock/redlock/internal/lab/history"

// shownBy makes a variant that one scene exposes. It is left to the simulator, which keeps to the scene's timing.
func shownBy(scene, name string, breaks history.Invariant, patches ...patch) Variant {
	return Variant{Name: name, Breaks: breaks, Faults: []string{scene}, RollCall: true, NeedsSimulator: true, patches: patches}
}

const (
	rollGo   = "internal/voter/roll.go"
	reportGo = "internal/voter/report.go"
	rollLua  = "lua/roll.lua"
	callLua  = "lua/call.lua"
)

var rollCallVariants = []Variant{
	shownBy("unseen newcomer", "a roll call with no pause", history.Exclusion,
		patch{reportGo, "v.foundAt.Mono + wire.Pause - now", "v.foundAt.Mono - now"}),
	shownBy("unseen newcomer", "long deadlines for a newcomer", history.Exclusion,
		patch{rollGo, "Add(v.settings.PauseLasts)", "Add(v.settings.GuardLasts)"}),
	shownBy("unseen newcomer", "remembered without a confirmation", history.Exclusion,
		patch{rollLua, "entry.joined <= roll.confirmed", "true"}),
	shownBy("newcomer between losses", "remembering itself after an early end", history.Exclusion,
		patch{rollGo, "return v.fullGuardEnd(k) <= at &&", "return v.called() || v.fullGuardEnd(k) <= at &&"},
		patch{rollLua, "if ask.fresh and not ask.open and not entry.reported then", "if false then"}), // That would keep it back too.
	shownBy("unseen newcomer", "remembering itself beside fresh copies", history.Exclusion,
		patch{rollLua, "and isOver(roll, 'lapsed', ask.interval)", ""}),
	shownBy("cut after the report", "a report before the write-back", history.Exclusion,
		patch{"internal/call/debt.go", "d.attempts = append(d.attempts, a)", ""}),
	shownBy("late client", "a roll call that does not wait for everybody", history.Exclusion,
		patch{callLua, "roll.tally == 'complete' and ", ""}),
	shownBy("stale copies", "a stale copy taken as fresh", history.Exclusion,
		patch{reportGo, "v.copy.fresh.After(now)", "true"}),
	shownBy("keeper misses a newcomer", "the lower version of a roll kept", history.Exclusion,
		patch{callLua, "copies[same].version >= ask.version", "copies[same].version <= ask.version"}),
	shownBy("hold of a live client", "a report during a minimum hold", history.MinHold,
		patch{"internal/call/debt.go", "return max(d.holdsEnd, now) - now", "return 0"}),
	shownBy("hold of a live client", "a report beside a detached lease", history.Parked,
		patch{"internal/call/debt.go", "return max(d.holdsEnd, now) - now", "return 0"}),
	shownBy("hold left behind", "leaving the roll during a minimum hold", history.MinHold,
		patch{rollGo, "Details: a, Life: outlasting}", "Details: a, Life: 0 * outlasting}"}),
	shownBy("hold left behind", "leaving the roll with a lease left at Close", history.Exclusion,
		patch{"internal/call/attempt.go", "if phase == claim.Closed {", "if false {"}),
	shownBy("loss", "seats freed that were written back", history.Exclusion,
		patch{"lua/names.lua", "and (name.lone and sub(name.lone, -1) or record.screened) ~= state.mark", ""},
		patch{"lua/stale.lua", "sub(seat, -1) ~= state.mark and isOver(seat)", "isOver(seat)"}),
	shownBy("newcomer between losses", "no pause after any closed life", history.Exclusion,
		patch{callLua, "roll.final == roll.via", "roll.final"}),
	shownBy("newcomer on a closed life", "a closed life that goes on", history.Exclusion,
		patch{"lua/close.lua", "past.write(node)", ""}),
	shownBy("fences far ahead", "fences not carried to the new life", history.FenceOrder,
		patch{callLua, "  if bounds then", "  if false then"}),
	shownBy("loss", "a guard that never ends early", history.ShortPause,
		patch{callLua, "roll.tally == 'complete' and ", "false and "}),
	shownBy("killed client", "a guard that outlasts its length", history.GuardEnds,
		patch{trustGo, "return v.fullGuardEnd(k)", "return v.fullGuardEnd(k) + 2*Interval(k.Guard)"}),
}
