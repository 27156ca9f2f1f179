// Package cycle finds the calls that wait for each other, in what the nodes show of the clients' boards. It
// has no I/O, clock or lock.
//
// A reading is not of one moment, and a board can be out of date. So a cycle in one picture is only a
// suspicion, until [Picture.Confirmed] has shown that all of it was true at once.
package cycle

import (
	"cmp"
	"maps"
	"slices"

	"github.com/redlock/redlock/internal/wire"
)

// Picture has what keeps the waiters of some names out.
type Picture map[string]Blockers

// Blockers is what a majority of nodes show of one name.
type Blockers struct {
	Posts []wire.Post // The waiting calls that carry a lease on it, or are first in its queue.
	Front wire.Value  // The first waiter, or the zero Value.
	// Holders is how many permits have been granted, and Used their weight, if each is carried by a call in Posts.
	Holders, Used int
}

// View is one node's answer about a name.
type View struct {
	Posts []wire.Post
	wire.Occupancy
}

// postKey is the same for one post on all nodes and at all times. A count has only its client.
type postKey struct {
	client string
	call   wire.CallID
	owner  wire.Owner
	kind   wire.Kind
}

func keyOf(p *wire.Post) postKey { return postKey{p.Client, p.Call.ID, p.Hold.Owner, p.Hold.Kind} }

// Agreed returns the posts that a quorum of the views have, each from its latest round.
func Agreed(views []View, quorum int) (agreed []wire.Post) {
	type sighting struct {
		post          *wire.Post
		nodes, lastOn int
	}
	seen := map[postKey]sighting{}
	for i, view := range views {
		for j := range view.Posts {
			post := &view.Posts[j]
			s := seen[keyOf(post)]
			if s.post == nil || s.lastOn != i { // A post that changes between two pages shows twice.
				s.nodes, s.lastOn = s.nodes+1, i
			}
			if s.post == nil || post.Round > s.post.Round {
				s.post = post
			}
			seen[keyOf(post)] = s
		}
	}
	for _, s := range seen {
		if s.nodes >= quorum {
			agreed = append(agreed, *s.post)
		}
	}
	slices.SortFunc(agreed, func(a, b wire.Post) int { return compare(a.Call.ID, b.Call.ID) })
	return agreed
}

// Merge makes one of the nodes' views of a name.
func Merge(views []View, quorum int) Blockers {
	b := Blockers{Posts: Agreed(views, quorum)}
	owners := ownersOf(b.Posts, func(*wire.Post) bool { return true })
	fronts, whole, used := map[string]int{}, 0, 0
	for _, view := range views {
		if view.Front.Kind != 0 {
			ticket := view.Front.Owner.Ticket()
			if fronts[ticket]++; fronts[ticket] >= quorum {
				b.Front = view.Front
			}
		}
		if view.Seats == len(owners) && maps.Equal(owners, ownersOf(view.Posts, func(p *wire.Post) bool { return p.Seated })) {
			whole, used = whole+1, view.Used
		}
	}
	if whole >= quorum {
		b.Holders, b.Used = len(owners), used
	}
	return b
}

func ownersOf(posts []wire.Post, such func(*wire.Post) bool) map[wire.Owner]bool {
	owners := map[wire.Owner]bool{}
	for i := range posts {
		if such(&posts[i]) {
			owners[posts[i].Hold.Owner] = true
		}
	}
	return owners
}

// Wanted returns the names that b's calls wait for, with repeats.
func (b Blockers) Wanted() (names []string) {
	for _, post := range b.Posts {
		names = append(names, post.Call.Wants...)
	}
	return names
}

// Confirmed returns the part of p that was true at one moment: when the reading of base began. That must be
// after p was read, and the reading of later must have begun after that of base had ended.
//
// A client begins a round of its board only when a majority has the one before. So a post that is two rounds past
// base was made after that moment, and the same post in p was made before it. A call that has returned never waits again, and a
// lease that has ended never comes back. So the call waited and the lease was valid in between.
func (p Picture) Confirmed(base, later Picture) Picture { return p.common(base, later, 2) }

// Lasting returns the part of p that may yet be Confirmed.
func (p Picture) Lasting(base, later Picture) Picture { return p.common(base, later, 0) }

func (p Picture) common(base, later Picture, rounds uint64) Picture {
	common := Picture{}
	for name, last := range later {
		first := p[name]
		firstPosts, basePosts := byKey(first.Posts), byKey(base[name].Posts)
		var b Blockers
		for _, post := range last.Posts {
			early, middle := firstPosts[keyOf(&post)], basePosts[keyOf(&post)]
			if early != nil && middle != nil && post.Round >= middle.Round+rounds && slices.Equal(early.Call.Wants, post.Call.Wants) {
				post.Call.Behind, post.Hold.Turns = inBoth(early.Call.Behind, post.Call.Behind), inBoth(early.Hold.Turns, post.Hold.Turns)
				if early.Call.Behind == nil || post.Call.Behind != nil {
					b.Posts = append(b.Posts, post)
				}
			}
		}
		if ticketOf(first.Front) == ticketOf(last.Front) {
			b.Front = last.Front
		}
		if first.Holders == last.Holders {
			b.Holders, b.Used = last.Holders, last.Used
		}
		common[name] = b
	}
	return common
}

func byKey(posts []wire.Post) map[postKey]*wire.Post {
	all := make(map[postKey]*wire.Post, len(posts))
	for i := range posts {
		all[keyOf(&posts[i])] = &posts[i]
	}
	return all
}

// inBoth is nil if they have nothing in common.
func inBoth(a, b []uint64) (both []uint64) {
	for _, number := range a {
		if slices.Contains(b, number) {
			both = append(both, number)
		}
	}
	return both
}

// ticketOf is a waiter's ticket, as an id that is not after that of any call with the ticket.
func ticketOf(v wire.Value) wire.CallID {
	return wire.CallID{Arrival: v.Owner.Arrival, Client: v.Owner.Client}
}

// compare puts older calls first, as the queues do.
func compare(a, b wire.CallID) int {
	return cmp.Or(cmp.Compare(a.Arrival, b.Arrival), cmp.Compare(a.Client, b.Client), cmp.Compare(a.Serial, b.Serial))
}
