package claim

import "testing"

func offerOf(slot int, floor uint64) Vote {
	return Vote{Until: start.Add(terms.Validity), Offer: Offer{Floor: floor, Fence: goodOffer.Fence, Slots: Slots{First: slot}}}
}

// The round that follows makes the nodes give the other slots away.
func TestLateGrantOfOtherSlotsDoesNotCountOnceSlotsAreSettled(t *testing.T) {
	for name, settle := range map[string]func(*Claim){
		"chosen":          func(c *Claim) { c.Choose(start) },
		"to be confirmed": func(c *Claim) { c.Begin(start, 1) },
	} {
		c := New(&terms, &Rule{Nodes: 3})
		c.Confirm(start, First(2), offerOf(0, UnknownFloor))
		settle(&c)
		c.Confirm(start, Only(1)|Only(2), offerOf(1, 1))
		if win, _ := c.Begin(start, 1); win.Slots.First != 0 {
			t.Errorf("%s: it won %+v", name, win)
		}
	}
}

func TestNothingIsChosenFromOffersThatHaveRunOut(t *testing.T) {
	c := New(&terms, &Rule{Nodes: 3})
	c.Confirm(start, First(2), offerOf(1, 1))
	if slots, offered := c.Choose(start.Add(terms.Validity)); offered {
		t.Errorf("it chose %+v", slots)
	}
}
