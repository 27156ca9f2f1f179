// The Redis protocol, version 2.

package sim

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// A reply is one value from a server. The zero reply is nil.
type reply struct {
	kind   replyKind
	text   string
	number int64
	items  []reply
}

type replyKind byte

const (
	nilReply replyKind = iota
	statusReply
	errorReply
	integerReply
	bulkReply
	arrayReply
	severalReplies // The items one after another, as SUBSCRIBE gives them.
)

var (
	okReply     = status("OK")
	syntaxError = failure("ERR syntax error")
	notInteger  = failure("ERR value is not an integer or out of range")
	wrongType   = failure("WRONGTYPE Operation against a key holding the wrong kind of value")
)

func status(text string) reply   { return reply{kind: statusReply, text: text} }
func bulk(text string) reply     { return reply{kind: bulkReply, text: text} }
func array(items ...reply) reply { return reply{kind: arrayReply, items: items} }

func integer[N int | int64](n N) reply { return reply{kind: integerReply, number: int64(n)} }

func failure(text string) reply {
	return reply{kind: errorReply, text: strings.NewReplacer("\r", " ", "\n", " ").Replace(text)}
}

func bulks(texts []string) reply {
	items := make([]reply, len(texts))
	for i, text := range texts {
		items[i] = bulk(text)
	}
	return array(items...)
}

func (r reply) encode(out []byte) []byte {
	header := func(kind byte, n int64) { out = append(strconv.AppendInt(append(out, kind), n, 10), "\r\n"...) }
	switch r.kind {
	case nilReply:
		header('$', -1)
	case statusReply:
		out = fmt.Appendf(out, "+%s\r\n", r.text)
	case errorReply:
		out = fmt.Appendf(out, "-%s\r\n", r.text)
	case integerReply:
		header(':', r.number)
	case bulkReply:
		header('$', int64(len(r.text)))
		out = append(append(out, r.text...), "\r\n"...)
	case arrayReply:
		header('*', int64(len(r.items)))
	case severalReplies:
	}
	for _, item := range r.items {
		out = item.encode(out)
	}
	return out
}

var errProtocol = errors.New("not an array of strings")

// cutCommand splits off the first command. args is nil until all of it is there.
func cutCommand(in string) (args []string, rest string, err error) {
	count, rest, err := cutLength(in, '*')
	if count == 0 {
		err = errProtocol
	}
	if count <= 0 {
		return nil, in, err
	}
	args = make([]string, 0, min(count, len(rest)))
	for range count {
		var size int
		if size, rest, err = cutLength(rest, '$'); size < 0 || len(rest)-len("\r\n") < size {
			return nil, in, err
		}
		args, rest = append(args, rest[:size]), rest[size+len("\r\n"):]
	}
	return args, rest, nil
}

// cutLength reads a line such as "$5". It returns -1 if the line is unfinished or bad.
func cutLength(in string, kind byte) (n int, rest string, err error) {
	head, rest, whole := strings.Cut(in, "\r\n")
	if in != "" && in[0] != kind {
		return -1, in, errProtocol
	}
	if !whole {
		return -1, in, nil
	}
	if n, err = strconv.Atoi(head[1:]); err != nil || n < 0 {
		return -1, in, errProtocol
	}
	return n, rest, nil
}
