package redlock

// gopher-lua, which runs the scripts in redlocktest, stores each value of "a, b = x, y" in its local variable
// before it works out the next. Real servers work them all out first.

import (
	"io/fs"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/yuin/gopher-lua/ast"
	"github.com/yuin/gopher-lua/parse"
)

// eachNode visits the syntax of that type, anywhere below tree.
func eachNode[Node any](tree reflect.Value, visit func(Node)) {
	switch tree.Kind() {
	case reflect.Pointer:
		if node, is := reflect.TypeAssert[Node](tree); is {
			visit(node)
		}
		eachNode(tree.Elem(), visit)
	case reflect.Interface:
		eachNode(tree.Elem(), visit)
	case reflect.Slice:
		for i := range tree.Len() {
			eachNode(tree.Index(i), visit)
		}
	case reflect.Struct:
		for _, field := range tree.Fields() {
			if field.CanInterface() {
				eachNode(field, visit)
			}
		}
	}
}

// earlyReads returns the lines on which a value reads a variable that stands earlier in the same assignment.
func earlyReads(t *testing.T, source string) (lines []int) {
	t.Helper()
	chunk, err := parse.Parse(strings.NewReader(source), "")
	if err != nil {
		t.Fatal(err)
	}
	eachNode(reflect.ValueOf(chunk), func(assignment *ast.AssignStmt) {
		var stored []string
		for i, value := range assignment.Rhs {
			eachNode(reflect.ValueOf(value), func(read *ast.IdentExpr) {
				if slices.Contains(stored, read.Value) {
					lines = append(lines, assignment.Line())
				}
			})
			if target, isVariable := assignment.Lhs[min(i, len(assignment.Lhs)-1)].(*ast.IdentExpr); isVariable {
				stored = append(stored, target.Value)
			}
		}
	})
	return lines
}

func TestAssignmentsMeanTheSameOnEmbeddedNodes(t *testing.T) {
	if got := earlyReads(t, "local a, b\na, b = b, 1\nif a then a, b = 1, {a} end"); !slices.Equal(got, []int{3}) {
		t.Fatalf("the example's early reads are on the lines %v, want 3", got)
	}
	names, _ := fs.Glob(luaFiles, "lua/*.lua") // The pattern is well formed.
	for _, name := range names {
		source, err := luaFiles.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		for _, line := range earlyReads(t, string(source)) {
			t.Errorf("%s:%d reads a variable that it has just assigned: use two statements", name, line)
		}
	}
}
