// Channels. As on a real server, they ignore the database number.

package sim

import (
	"slices"
	"strings"
)

func (s *session) subscriptions() int { return len(s.channels) + len(s.patterns) }

func subscribe(s *session, args []string) reply  { return s.listen("subscribe", &s.channels, args) }
func psubscribe(s *session, args []string) reply { return s.listen("psubscribe", &s.patterns, args) }

func (s *session) listen(verb string, list *[]string, names []string) reply {
	if s.subscriptions() == 0 {
		s.subscribers = append(s.subscribers, s)
	}
	confirmations := reply{kind: severalReplies}
	for _, name := range names {
		if !slices.Contains(*list, name) {
			*list = append(*list, name)
		}
		confirmations.items = append(confirmations.items, array(bulk(verb), bulk(name), integer(s.subscriptions())))
	}
	return confirmations
}

func publish(s *session, args []string) reply {
	channel, payload, heard := args[0], args[1], 0
	for _, listener := range s.subscribers {
		if slices.Contains(listener.channels, channel) {
			listener.push(bulks([]string{"message", channel, payload}))
			heard++
		}
		for _, pattern := range listener.patterns {
			if matchGlob(pattern, channel) {
				listener.push(bulks([]string{"pmessage", pattern, channel, payload}))
				heard++
			}
		}
	}
	return integer(heard)
}

func pubsub(s *session, args []string) reply {
	if !strings.EqualFold(args[0], "numsub") {
		return failure("ERR the simulator has no PUBSUB " + args[0])
	}
	var counts []reply
	for _, channel := range args[1:] {
		count := 0
		for _, listener := range s.subscribers {
			if slices.Contains(listener.channels, channel) {
				count++
			}
		}
		counts = append(counts, bulk(channel), integer(count))
	}
	return array(counts...)
}
