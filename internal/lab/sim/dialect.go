// Making gopher-lua behave like the Lua in Redis, wherever a script that passes
// here could otherwise fail there: globals are refused, and a number that
// becomes text keeps only 14 digits.

package sim

import (
	"reflect"
	"strconv"
	"strings"
	"sync"

	lua "github.com/yuin/gopher-lua"
	"github.com/yuin/gopher-lua/ast"
	"github.com/yuin/gopher-lua/parse"
)

const (
	// operandFunc is applied to the operands of "..". No script can spell its name.
	operandFunc = "(operand)"
	// stackSlots is near the 8,000 values that unpack can give in Redis.
	stackSlots = 8192
)

func newLuaState() *lua.LState {
	state := lua.NewState(lua.Options{SkipOpenLibs: true, RegistrySize: stackSlots})
	for _, open := range []lua.LGFunction{lua.OpenBase, lua.OpenTable, lua.OpenString, lua.OpenMath} {
		open(state)
	}
	state.SetTop(0)
	globals := state.G.Global
	for _, name := range []string{"dofile", "loadfile", "module", "print", "require"} {
		globals.RawSetString(name, lua.LNil)
	}
	state.SetFuncs(globals, map[string]lua.LGFunction{
		operandFunc: func(*lua.LState) int { return give(state, asText(state.Get(1))) },
		"tostring":  func(*lua.LState) int { return give(state, state.ToStringMeta(asText(state.CheckAny(1)))) },
		"tonumber":  toNumber,
	})
	state.SetField(globals.RawGetString("table"), "concat", state.NewFunction(concat))
	library := globals.RawGetString("string")
	state.SetField(library, "match", state.NewFunction(remember(state.GetField(library, "match").(*lua.LFunction).GFunction)))
	refuse := func(*lua.LState) int {
		state.RaiseError("Script attempted to access nonexistent global variable '%s'", state.Get(2))
		return 0
	}
	globals.Metatable = state.SetFuncs(state.NewTable(), map[string]lua.LGFunction{"__index": refuse, "__newindex": refuse})
	return state
}

// give returns one value from a Go function to Lua.
func give(state *lua.LState, value lua.LValue) int {
	state.Push(value)
	return 1
}

// asText turns a number into text, and leaves other values alone.
func asText(value lua.LValue) lua.LValue {
	if n, ok := value.(lua.LNumber); ok {
		return lua.LString(strconv.FormatFloat(float64(n), 'g', 14, 64))
	}
	return value
}

func toNumber(state *lua.LState) int {
	switch value := state.CheckAny(1).(type) {
	case lua.LNumber:
		return give(state, value)
	case lua.LString:
		text := strings.TrimSpace(string(value))
		if base := state.OptInt(2, 10); base != 10 {
			if n, err := strconv.ParseUint(text, base, 64); err == nil {
				return give(state, lua.LNumber(n))
			}
		} else if n, err := strconv.ParseFloat(text, 64); err == nil {
			return give(state, lua.LNumber(n))
		}
	}
	return give(state, lua.LNil)
}

func concat(state *lua.LState) int {
	table := state.CheckTable(1)
	var parts []string
	for i, last := state.OptInt(3, 1), state.OptInt(4, table.Len()); i <= last; i++ {
		part, ok := asText(table.RawGetInt(i)).(lua.LString)
		if !ok {
			state.RaiseError("invalid value (at index %d) in table for 'concat'", i)
		}
		parts = append(parts, string(part))
	}
	return give(state, lua.LString(strings.Join(parts, state.OptString(2, ""))))
}

// remember caches the results of string.match, which compiles its pattern on every
// call and took a sixth of a simulation's time. Every node matches the same values.
func remember(match lua.LGFunction) lua.LGFunction {
	const capacity = 4096
	known := map[[3]lua.LValue][]lua.LValue{}
	return func(state *lua.LState) int {
		args := [3]lua.LValue{state.Get(1), state.Get(2), state.Get(3)}
		results, found := known[args]
		if !found {
			for i := match(state); i > 0; i-- {
				results = append(results, state.Get(-i))
			}
			if len(known) == capacity {
				clear(known)
			}
			known[args] = results
		}
		for _, value := range results {
			state.Push(value)
		}
		return len(results)
	}
}

// compiled is shared by all worlds, since compiling costs more than most tests.
var compiled = struct {
	sync.Mutex
	bySource map[string]*lua.FunctionProto
}{bySource: map[string]*lua.FunctionProto{}}

func compile(source string) (*lua.FunctionProto, error) {
	const name = "user_script"
	compiled.Lock()
	defer compiled.Unlock()
	if proto := compiled.bySource[source]; proto != nil {
		return proto, nil
	}
	chunk, err := parse.Parse(strings.NewReader(source), name)
	if err != nil {
		return nil, err
	}
	wrapOperands(reflect.ValueOf(chunk))
	proto, err := lua.Compile(chunk, name)
	if err == nil {
		compiled.bySource[source] = proto
	}
	return proto, err
}

// wrapOperands rewrites every a .. b in a syntax tree to call operandFunc on
// both sides, since gopher-lua has no hook for how ".." prints a number.
func wrapOperands(node reflect.Value) {
	switch node.Kind() {
	case reflect.Interface, reflect.Pointer:
		wrapOperands(node.Elem())
	case reflect.Slice:
		for i := range node.Len() {
			wrapOperands(node.Index(i))
		}
	case reflect.Struct:
		for _, field := range node.Fields() {
			wrapOperands(field)
		}
		if node.Type() == reflect.TypeFor[ast.StringConcatOpExpr]() {
			join, _ := reflect.TypeAssert[*ast.StringConcatOpExpr](node.Addr())
			join.Lhs, join.Rhs = wrapOperand(join.Lhs), wrapOperand(join.Rhs)
		}
	default:
	}
}

func wrapOperand(operand ast.Expr) ast.Expr {
	switch operand.(type) {
	case *ast.StringExpr, *ast.StringConcatOpExpr:
		return operand
	}
	call := &ast.FuncCallExpr{Func: &ast.IdentExpr{Value: operandFunc}, Args: []ast.Expr{operand}, AdjustRet: true}
	call.SetLine(operand.Line())
	call.SetLastLine(operand.LastLine())
	return call
}
