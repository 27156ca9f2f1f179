package redlock

// docs/protocol.md, followed as a client in another language would: the scripts and the calls come from the page alone.

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/redlock/redlock/internal/wire"
)

// protocolBlock returns the first block of code under a heading that is in that language.
func protocolBlock(t *testing.T, page, heading, language string) string {
	_, rest, _ := strings.Cut(page, "\n## "+heading+"\n")
	_, rest, _ = strings.Cut(rest, "```"+language+"\n")
	block, _, found := strings.Cut(rest, "```")
	if !found {
		t.Fatalf("the page has no %s under %q", language, heading)
	}
	return block
}

// protocolScript assembles a script from the page's loader and constants.
func protocolScript(t *testing.T, page, main string) string {
	const heading = "Assembling the scripts"
	layout := map[string]string{}
	for _, pair := range strings.Fields(protocolBlock(t, page, heading, "text")) {
		name, value, _ := strings.Cut(pair, "=")
		first, last, isRange := strings.Cut(value, "..")
		if layout[name] = first; isRange {
			layout[name+"_END"] = last
		}
	}
	for _, verb := range regexp.MustCompile("(?m)^\\| `([A-Z_]+)` \\| `(.)` \\|").FindAllStringSubmatch(page, -1) {
		layout[verb[1]] = strconv.Itoa(int(verb[2][0]))
	}
	if inPage, inCode := differences(maps.Clone(layout), wire.Names()); len(inPage)+len(inCode) > 0 {
		t.Fatalf("the page has %v, and the code %v", inPage, inCode)
	}

	const slot = "if module == '<module>' then\n<the text of lua/<module>.lua>\nend\n"
	var modules, own string
	files, _ := luaFiles.ReadDir("lua")
	for _, file := range files {
		source, _ := luaFiles.ReadFile("lua/" + file.Name())
		if name := strings.TrimSuffix(file.Name(), ".lua"); name == main {
			own = string(source)
		} else {
			modules += fmt.Sprintf("if module == '%s' then\n%s\nend\n", name, source)
		}
	}
	script := strings.NewReplacer(slot, modules, "<the text of the script's own file>", own).Replace(protocolBlock(t, page, heading, "lua"))
	return layoutName.ReplaceAllStringFunc(script, func(name string) string { return layout[strings.TrimPrefix(name, "LAYOUT.")] })
}

// protocolReply writes a reply as the page does.
func protocolReply(reply any) string {
	switch reply := reply.(type) {
	case nil:
		return "nil"
	case []byte:
		return strconv.Quote(string(reply))
	case []any:
		var parts []string
		for _, part := range reply {
			parts = append(parts, protocolReply(part))
		}
		return "[" + strings.Join(parts, " ") + "]"
	}
	return fmt.Sprint(reply)
}

func TestExampleOfTheProtocolPageRunsAsWritten(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile("docs/protocol.md")
	if err != nil {
		t.Fatal(err)
	}
	page := string(text)
	steps := strings.Split(strings.ReplaceAll(protocolBlock(t, page, "An example", "text"), "\n    ", " "), "\n> ")
	value := strings.TrimSpace(strings.TrimPrefix(steps[0], "<V> = "))
	stands := map[string]string{"<V>": value, "<vet>": protocolScript(t, page, "vet"), "<batch>": protocolScript(t, page, "batch")}
	conn := redis.NewConn(dialRealServer(t)(), time.Minute, time.Minute)
	var release []any
	for _, step := range steps[1:] {
		command, want, _ := strings.Cut(strings.TrimSpace(step), "\n")
		var args []any
		for _, word := range regexp.MustCompile(`"[^"]*"|\S+`).FindAllString(command, -1) {
			if unquoted, err := strconv.Unquote(word); err == nil {
				word = unquoted
			} else if long, found := stands[word]; found {
				word = long
			}
			args = append(args, word)
		}
		reply, err := conn.Do(args[0].(string), args[1:]...)
		pattern := strings.NewReplacer("<V>", value, "<T>", `\d{13}`).Replace(regexp.QuoteMeta(want))
		if got := protocolReply(reply); err != nil || want != "" && !regexp.MustCompile("^"+pattern+"$").MatchString(got) {
			t.Fatalf("%s\ngot  %s, %v\nwant %s", command, got, err, want)
		}
		if args[0] == "EVAL" {
			release = args[1:]
		}
	}
	if reply, err := conn.Do("EVAL", release...); protocolReply(reply) != `[["1" "gone"]]` {
		t.Errorf("the second release: %s, %v", protocolReply(reply), err)
	}
	release[len(release)-2] = "2 another"
	if _, err := conn.Do("EVAL", release...); err == nil || !strings.HasPrefix(err.Error(), "STALE") {
		t.Errorf("with another record: %v", err)
	}
}
