// DUMP and RESTORE. The bytes are not those of Redis, and only a simulated server reads them.

package sim

import (
	"bytes"
	"encoding/gob"
	"strings"
)

type dumped struct {
	Kind    kind
	Text    string
	Fields  map[string]string
	Members []string
}

func dump(s *session, args []string) reply {
	e := s.find(args[0])
	if e == nil {
		return reply{}
	}
	var payload bytes.Buffer
	if err := gob.NewEncoder(&payload).Encode(dumped{e.kind, e.text, e.fields, e.members}); err != nil {
		return failure("ERR " + err.Error())
	}
	return bulk(payload.String())
}

func restore(s *session, args []string) reply {
	replaces := len(args) > 3
	life, isInteger := parseInteger(args[1])
	var d dumped
	switch {
	case replaces && !strings.EqualFold(args[3], "REPLACE"):
		return syntaxError
	case !replaces && s.find(args[0]) != nil:
		return failure("BUSYKEY Target key name already exists.")
	case !isInteger || life < 0:
		return notInteger
	case gob.NewDecoder(strings.NewReader(args[2])).Decode(&d) != nil:
		return failure("ERR DUMP payload version or checksum are wrong")
	}
	e := &entry{kind: d.Kind, text: d.Text, fields: d.Fields, members: d.Members}
	if life > 0 {
		e.expires = s.now.Milliseconds() + life
	}
	s.store(args[0], e)
	return okReply
}
