// Databases, their keys and expiry, and the commands on strings.

package sim

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A dataset is a server's databases. One that is unused is nil.
type dataset [16]map[string]*entry

type kind string

const (
	stringKind kind = "string"
	hashKind   kind = "hash"
	zsetKind   kind = "zset"
)

// An entry is the value of a key.
type entry struct {
	kind    kind
	expires int64 // In ms from 1970, or 0 for never.
	text    string
	fields  map[string]string
	members []string // Sorted. Every score is 0.
}

func (e *entry) expired(now time.Duration) bool {
	return e.expires != 0 && now.Milliseconds() > e.expires
}

func (d *dataset) clone() *dataset {
	var copied dataset
	for i, db := range d {
		copied[i] = maps.Clone(db)
		for key, e := range db {
			copied[i][key] = &entry{e.kind, e.expires, e.text, maps.Clone(e.fields), slices.Clone(e.members)}
		}
	}
	return &copied
}

// find returns nil for a key that is missing or has expired.
func (s *session) find(key string) *entry {
	e := s.data[s.db][key]
	if e != nil && e.expired(s.now) {
		s.remove(key)
		return nil
	}
	return e
}

func (s *session) store(key string, e *entry) {
	if s.data[s.db] == nil {
		s.data[s.db] = map[string]*entry{}
	}
	s.data[s.db][key] = e
}

func (s *session) remove(key string) { delete(s.data[s.db], key) }

func (s *session) liveKeys() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.data[s.db])), func(key string) bool { return s.find(key) == nil })
}

// on makes a command on one key of that kind. run gets an entry without a kind
// for a missing key. A hash or a sorted set exists for as long as it is not empty.
func on(k kind, run func(e *entry, args []string) reply) func(*session, []string) reply {
	return func(s *session, args []string) reply {
		e := s.find(args[0])
		if e == nil {
			e = new(entry)
		} else if e.kind != k {
			return wrongType
		}
		r := run(e, args[1:])
		switch empty := len(e.fields)+len(e.members) == 0; {
		case empty && k != stringKind:
			s.remove(args[0])
		case !empty && e.kind == "":
			e.kind = k
			s.store(args[0], e)
		}
		return r
	}
}

// parseInteger is as strict as Redis: no plus sign, leading zero or exponent.
func parseInteger(text string) (int64, bool) {
	n, err := strconv.ParseInt(text, 10, 64)
	return n, err == nil && text[0] != '+' && (text == "0" || strings.TrimPrefix(text, "-")[0] != '0')
}

func parseDB(text string) (int, bool) {
	n, ok := parseInteger(text)
	return int(n), ok && n >= 0 && n < int64(len(dataset{}))
}

var badDB = failure("ERR DB index is out of range")

func selectDB(s *session, args []string) reply {
	db, ok := parseDB(args[0])
	if !ok {
		return badDB
	}
	s.db = db
	return okReply
}

func swapDB(s *session, args []string) reply {
	a, okA := parseDB(args[0])
	b, okB := parseDB(args[1])
	if !okA || !okB {
		return badDB
	}
	s.data[a], s.data[b] = s.data[b], s.data[a]
	return okReply
}

func flushAll(s *session, _ []string) reply {
	s.data = new(dataset)
	return okReply
}

func flushDB(s *session, _ []string) reply {
	s.data[s.db] = nil
	return okReply
}

func dbSize(s *session, _ []string) reply { return integer(len(s.liveKeys())) }

func exists(s *session, keys []string) reply {
	found := 0
	for _, key := range keys {
		if s.find(key) != nil {
			found++
		}
	}
	return integer(found)
}

func typeOf(s *session, args []string) reply {
	return status(string(cmp.Or(s.find(args[0]), &entry{kind: "none"}).kind))
}

func del(s *session, keys []string) reply {
	removed := 0
	for _, key := range keys {
		if s.find(key) != nil {
			s.remove(key)
			removed++
		}
	}
	return integer(removed)
}

func pttl(s *session, args []string) reply {
	switch e := s.find(args[0]); {
	case e == nil:
		return integer(-2)
	case e.expires == 0:
		return integer(-1)
	default:
		return integer(e.expires - s.now.Milliseconds())
	}
}

func pexpire(s *session, args []string) reply {
	life, ok := parseInteger(args[1])
	switch e := s.find(args[0]); {
	case !ok:
		return notInteger
	case e == nil:
		return integer(0)
	case life <= 0:
		s.remove(args[0])
	default:
		e.expires = s.now.Milliseconds() + life
	}
	return integer(1)
}

func persist(s *session, args []string) reply {
	e := s.find(args[0])
	if e == nil || e.expires == 0 {
		return integer(0)
	}
	e.expires = 0
	return integer(1)
}

func get(e *entry, _ []string) reply {
	if e == nil || e.kind != stringKind {
		return reply{}
	}
	return bulk(e.text)
}

func mget(s *session, keys []string) reply {
	values := make([]reply, len(keys))
	for i, key := range keys {
		values[i] = get(s.find(key), nil)
	}
	return array(values...)
}

func getRange(e *entry, args []string) reply {
	from, to, ok := parseRange(args[0], args[1], len(e.text))
	if !ok {
		return notInteger
	}
	return bulk(e.text[from:to])
}

// parseRange turns the first and last index, which count from the end if they
// are negative, into the bounds of a slice.
func parseRange(first, last string, length int) (from, to int, ok bool) {
	index := func(text string) int {
		n, isInteger := parseInteger(text)
		if ok = ok && isInteger; n < 0 {
			return length + int(n)
		}
		return int(n)
	}
	ok = true
	from = min(max(index(first), 0), length)
	to = max(min(index(last)+1, length), from)
	return from, to, ok
}

func set(s *session, args []string) reply {
	old, e := s.find(args[0]), &entry{kind: stringKind, text: args[1]}
	refused := false
	for options := args[2:]; len(options) > 0; options = options[1:] {
		switch option := strings.ToUpper(options[0]); {
		case option == "NX":
			refused = old != nil
		case option == "XX":
			refused = old == nil
		case option == "KEEPTTL":
			e.expires = cmp.Or(old, e).expires
		case option == "PX" && len(options) > 1:
			options = options[1:]
			life, ok := parseInteger(options[0])
			if !ok {
				return notInteger
			} else if life <= 0 {
				return failure("ERR invalid expire time in 'set' command")
			}
			e.expires = s.now.Milliseconds() + life
		default:
			return syntaxError
		}
	}
	if refused {
		return reply{}
	}
	s.store(args[0], e)
	return okReply
}
