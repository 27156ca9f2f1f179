package redlock

// Assembling the scripts from the modules in lua/.
//
// A module names what it needs with require, and returns what it offers. Lua
// builds every function anew on each call of a script, so a module is run only
// when it is first required. LAYOUT.NAME stands for a value from package wire.

import (
	"cmp"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/redlock/redlock/internal/voter"
	"github.com/redlock/redlock/internal/wire"
)

//go:embed lua/*.lua
var luaFiles embed.FS

var scripts = sync.OnceValue(func() voter.Scripts {
	batch, batchErr := assemble(luaFiles, "batch")
	vet, vetErr := assemble(luaFiles, "vet")
	convert, convertErr := assemble(luaFiles, "convert")
	find, findErr := assemble(luaFiles, "convert_find")
	if err := errors.Join(batchErr, vetErr, convertErr, findErr); err != nil {
		panic(err) // The files are part of the program, and a test assembles them.
	}
	return voter.Scripts{Batch: batch, BatchDigest: wire.ScriptDigest(batch), Vet: vet, Convert: convert, ConvertFind: find}
})

var (
	requirement  = regexp.MustCompile(`require\('(\w+)'\)`)
	layoutName   = regexp.MustCompile(`LAYOUT\.\w+`)
	onlyFunction = regexp.MustCompile(`(?s)^(?:--[^\n]*\n|\n)*return (function.*)$`)
	tableMember  = regexp.MustCompile(`(?m)^function (\w+)\.(\w+)`)
)

// loader is a script: the modules that it may require, and then its own source.
const loader = `local loaded, require = {}
local function run(module)
%s
end
function require(module)
  loaded[module] = loaded[module] or run(module)
  return loaded[module]
end
%s`

// assemble returns the script that lua/<main>.lua begins.
func assemble(files fs.FS, main string) (string, error) {
	a := assembly{files: files}
	source := a.expand(a.read(main))
	var modules strings.Builder
	for i := 0; i < len(a.required); i++ {
		fmt.Fprintf(&modules, "if module == '%s' then\n%s\nend\n", a.required[i], a.expand(a.read(a.required[i])))
	}
	if a.err != nil {
		return "", a.err
	}
	return resolve(fmt.Sprintf(loader, &modules, source))
}

type assembly struct {
	files    fs.FS
	required []string
	err      error
}

// read returns a module, whose table has room for all its functions from the start.
func (a *assembly) read(name string) string {
	bytes, err := fs.ReadFile(a.files, "lua/"+name+".lua")
	source := string(bytes)
	a.err = cmp.Or(a.err, err)
	for _, member := range tableMember.FindAllStringSubmatch(source, -1) {
		start := "\nlocal " + member[1] + " = {"
		source = strings.Replace(source, start, start+member[2]+" = nil, ", 1)
	}
	return source
}

// expand notes the modules that source requires. One that is only a function is written
// in place, since making it costs less than looking it up.
func (a *assembly) expand(source string) string {
	return requirement.ReplaceAllStringFunc(source, func(call string) string {
		name := requirement.FindStringSubmatch(call)[1]
		if slices.Contains(a.required, name) {
			return call
		}
		if function := onlyFunction.FindStringSubmatch(a.read(name)); function != nil {
			return "(" + a.expand(function[1]) + ")"
		}
		a.required = append(a.required, name)
		return call
	})
}

// resolve replaces each LAYOUT.NAME by its value.
func resolve(script string) (string, error) {
	var unknown error
	values := wire.Names()
	script = layoutName.ReplaceAllStringFunc(script, func(name string) string {
		value, known := values[strings.TrimPrefix(name, "LAYOUT.")]
		if !known {
			unknown = fmt.Errorf("lua: package wire has no %s", name)
		}
		return value
	})
	return script, unknown
}
