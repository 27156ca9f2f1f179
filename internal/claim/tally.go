package claim

// The count of one vote.

// Tally counts one round's answers. A node that failed neither agreed nor refused.
type Tally struct{ Nodes, Yes, No, Failed int }

// Quorum is how many must agree.
func (t Tally) Quorum() int { return Majority(t.Nodes) }

// Pending is how many have yet to answer.
func (t Tally) Pending() int { return t.Nodes - t.Yes - t.No - t.Failed }

// Complete reports that none has.
func (t Tally) Complete() bool { return t.Pending() == 0 }

// Won reports that a majority agrees.
func (t Tally) Won() bool { return t.Yes >= t.Quorum() }

// Lost reports that it no longer can.
func (t Tally) Lost() bool { return t.Yes+t.Pending() < t.Quorum() }

// Decided reports one or the other.
func (t Tally) Decided() bool { return t.Won() || t.Lost() }

// Reached reports that a majority answered, one way or the other.
func (t Tally) Reached() bool { return t.Yes+t.No >= t.Quorum() }

// Unreachable reports that a majority no longer can.
func (t Tally) Unreachable() bool { return t.Nodes-t.Failed < t.Quorum() }
