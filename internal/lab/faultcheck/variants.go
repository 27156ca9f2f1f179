// Broken versions of the library, to show that the checker can fail. Each is the
// real source with a few lines replaced at build time, so nothing that ships has
// a switch that breaks it.

package faultcheck

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/redlock/redlock/internal/lab/history"
)

const module = "github.com/redlock/redlock"

// A Variant is one classic mistake.
type Variant struct {
	Name string
	// Breaks is what the judge must find broken. Any other failure is not a catch.
	Breaks history.Invariant
	// Faults, if set, are the kinds that expose it. Among all kinds they would come up too seldom for a short run.
	Faults []string
	// NeedsSimulator says that no real run judges what it breaks, or is sure to show it.
	NeedsSimulator bool
	// Topology is where it shows, if not on plain nodes.
	Topology string
	// RollCall says that it shows only in a run of the roll call.
	RollCall bool
	patches  []patch
}

// A patch replaces text that occurs exactly once in a file of the module.
type patch struct{ file, old, new string }

// Variants lists the mistakes that the checker must catch.
var Variants = slices.Concat(classicVariants, trustVariants, rollCallVariants)

var classicVariants = []Variant{
	{Name: "a quorum one too small", Breaks: history.Exclusion, patches: []patch{
		{"internal/claim/nodes.go", "return nodes/2 + 1", "return max(nodes/2, 1)"},
	}},
	{Name: "a release without the owner check", Breaks: history.Exclusion, patches: []patch{
		{"lua/fast_release.lua", "if owned[i] == value and (seated or value) == value then", "if owned[i] then"},
	}},
	{Name: "no restart guard", Breaks: history.Exclusion, Faults: []string{"restart unseen"}, patches: []patch{
		{"config.go", "addresses, err := parseNodes(c.Nodes)", "c.NoRestartGuard = true\naddresses, err := parseNodes(c.Nodes)"},
	}},
	{Name: "validity counted from the reply", Breaks: history.Exclusion, Faults: []string{"delay replies", "fade out"}, patches: []patch{
		{"internal/call/attempt.go", "r.sent.Add(r.validity)", "a.lock.Engine.Now().Add(r.validity)"},
	}},
	{Name: "a fence taken as the maximum of counters", Breaks: history.FenceOrder, patches: []patch{
		// Each node adds one to its own mark, and always reports what that was.
		{"internal/wire/call.go", "len(r.ops[0].Names), byte(1)", "len(r.ops[0].Names), byte(0)"},
		{"lua/marks.lua", "  if fence > known[bucket] then", "  fence = above(known[bucket], 1)\n  if true then"},
		{"lua/acquire.lua", "if had or fence ~= proposed", "if true or fence ~= proposed"},
		{"internal/claim/fence.go", "o.Floor = max(o.Floor, o.Fence)", ""},
		{"internal/claim/fence.go", "for _, candidate := range offers {", `var highest uint64
			for i, o := range offers {
				if holding.Has(i) {
					highest = max(highest, o.Floor+1)
				}
			}
			if highest > 0 {
				return highest
			}
			for _, candidate := range offers {`},
	}},
	{Name: "permits' fences that need not rise", Breaks: history.FenceOrder, Faults: []string{"skew clients"}, NeedsSimulator: true, patches: []patch{
		{"lua/names.lua", "if name.kind == 'r' and not name.lone then", "if not name.lone then"},
	}},
	{Name: "lost keys taken as free", Breaks: history.Exclusion, Faults: []string{"delete keys"}, patches: []patch{
		{"lua/state.lua", "believed = has('b')", "believed = true"},
	}},
	{Name: "dates by the node's clock alone", Breaks: history.Exclusion, Faults: []string{"step nodes forward"}, patches: []patch{
		{"lua/dates.lua", "left = date.wall - state.wall", "left = 0"},
	}},
	{Name: "no trial for an unknown server", Breaks: history.Exclusion, Faults: []string{"blank server"}, patches: []patch{
		{trustGo, "v.past.TrialAge == wire.Unknown", "true"},
	}},
	{Name: "other node lists ignored", Breaks: history.Exclusion, Faults: []string{"conflicting lists"}, patches: []patch{
		{"internal/panel/lists.go", "binds: (list.Before || list.Senior) && !sameNodes", "binds: false"},
	}},
	{Name: "an address taken to stay put", Breaks: history.Exclusion, Faults: []string{"move an address"}, patches: []patch{
		{"internal/voter/vet.go", "found.RunID != v.facts.RunID || ", ""},
		{"internal/voter/vet.go", " && found.RunID == v.run {", " {"},
	}},
	{Name: "a weight counted as one permit", Breaks: history.Capacity, patches: []patch{
		{"internal/call/lock.go", "Weight: int32(l.Weight)", "Weight: 1"},
	}},
	{Name: "permits counted on each node alone", Breaks: history.Capacity, Faults: []string{"different majorities"}, patches: []patch{
		{"internal/claim/permits.go", "if c.terms.Size == 0 {", "if c.terms.Size >= 0 {"},
	}},
	{Name: "a downgrade that releases first", Breaks: history.Exclusion, patches: []patch{
		{"internal/call/lease.go", "reader := *a.lock", "a.leave(now)\na.release(now, wire.Release).await(0)\nnow = a.enter()\nreader := *a.lock"},
	}},
	{Name: "one Sentinel's word taken", Breaks: history.Exclusion, Topology: "sentinel", Faults: []string{"split a group"}, patches: []patch{
		{"internal/node/sentinel.go", "2*votes > size", "votes > 0"},
	}},
	{Name: "a Cluster master's own word taken", Breaks: history.Exclusion, Topology: "cluster", Faults: []string{"split a group"}, patches: []patch{
		{"internal/node/cluster.go", "2*votes <= size", "votes == 0"},
	}},
	{Name: "a group's master never confirmed again", Breaks: history.Exclusion, Topology: "sentinel", Faults: []string{"split a group"}, patches: []patch{
		{trustGo, "checked, cause = v.confirmed, v.confirmErr", ""},
		{"internal/voter/vet.go", "func (v *Voter) Confirm(", "func (v *Voter) Confirm(context.Context, Asker) error { return nil }\nfunc (v *Voter) unused("},
	}},
	{Name: "no guard after a promotion", Breaks: history.Exclusion, Topology: "cluster", Faults: []string{"force a failover"}, patches: []patch{
		{vetLua, "local function forgot(why)", "local function forgot() end\nlocal function unused(why)"},
	}},
	{Name: "no guard for a master that is chosen again", Breaks: history.Exclusion, Topology: "sentinel", Faults: []string{"force a failover and back"}, patches: []patch{
		{"internal/node/facts.go", `calls("swapdb", "replicaof", "slaveof")`, `calls("swapdb")`},
	}},
	{Name: "a free key granted past the queue", Breaks: history.Order, NeedsSimulator: true, patches: []patch{
		{"lua/queue.lua", "function queue.ahead(name, op)", "function queue.ahead() end\nfunction queue.unused(name, op)"},
	}},
}

// Proof returns the violations in a run that show v's mistake.
func (v Variant) Proof(r Result) []history.Violation {
	return slices.DeleteFunc(slices.Clone(r.Violations), func(found history.Violation) bool { return found.Invariant != v.Breaks })
}

// Build compiles a client program with v's mistake into dir, and returns its path.
// It needs the go command, and a working directory inside the module.
func (v Variant) Build(ctx context.Context, dir string) (string, error) {
	program := filepath.Join(dir, "client")
	return program, v.compile(ctx, dir, "-o", program, module+"/cmd/faultcheck")
}

// compile runs go build with v's mistake, and with those arguments.
func (v Variant) compile(ctx context.Context, dir string, args ...string) error {
	root, err := goCommand(ctx, "list", "-m", "-f", "{{.Dir}}", module)
	if err != nil {
		return err
	}
	overlay, err := v.writeOverlay(root, dir)
	if err == nil {
		_, err = goCommand(ctx, append([]string{"build", "-buildvcs=false", "-overlay", overlay}, args...)...)
	}
	if err != nil {
		return fmt.Errorf("build %q: %w", v.Name, err)
	}
	return nil
}

func (v Variant) writeOverlay(root, dir string) (string, error) {
	replace := map[string]string{}
	for i, p := range v.patches {
		original := filepath.Join(root, p.file)
		source, err := os.ReadFile(cmp.Or(replace[original], original))
		if err != nil {
			return "", err
		}
		if n := strings.Count(string(source), p.old); n != 1 {
			return "", fmt.Errorf("%s has %q %d times, not once: update the patch in variants.go", p.file, p.old, n)
		}
		replace[original] = filepath.Join(dir, fmt.Sprint("patched-", i))
		if err := os.WriteFile(replace[original], bytes.Replace(source, []byte(p.old), []byte(p.new), 1), 0o600); err != nil {
			return "", err
		}
	}
	text, err := json.Marshal(struct{ Replace map[string]string }{replace})
	if err != nil {
		return "", err
	}
	overlay := filepath.Join(dir, "overlay.json")
	return overlay, os.WriteFile(overlay, text, 0o600)
}

func goCommand(ctx context.Context, args ...string) (string, error) {
	var problems bytes.Buffer
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Stderr = &problems
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("go %s: %w: %s", args[0], err, &problems)
	}
	return strings.TrimSpace(string(output)), nil
}
