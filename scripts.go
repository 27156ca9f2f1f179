package redlock

// Assembling the scripts from the modules in lua/.
//
// A module names what it needs with require, and returns what it offers. Lua
// builds every function anew on each call of a script, so a module is run only
// when it is first required. LAYOUT.NAME stands for a value from package wire.

import (
	"crypto/sha1"
	"embed"
	"encoding/hex"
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
	list, listErr := assemble(luaFiles, "list")
	if err := errors.Join(batchErr, vetErr, listErr); err != nil {
		panic(err) // The files are part of the program, and a test assembles them.
	}
	digest := sha1.Sum([]byte(batch))
	return voter.Scripts{Batch: batch, BatchDigest: hex.EncodeToString(digest[:]), Vet: vet, List: list}
})

var (
	requirement = regexp.MustCompile(`require\('(\w+)'\)`)
	layoutName  = regexp.MustCompile(`LAYOUT\.\w+`)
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
	names, sources := []string{main}, []string{}
	for i := 0; i < len(names); i++ {
		source, err := fs.ReadFile(files, "lua/"+names[i]+".lua")
		if err != nil {
			return "", err
		}
		for _, match := range requirement.FindAllSubmatch(source, -1) {
			if name := string(match[1]); !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
		sources = append(sources, string(source))
	}
	var modules strings.Builder
	for i, name := range names[1:] {
		fmt.Fprintf(&modules, "if module == '%s' then\n%s\nend\n", name, sources[i+1])
	}
	return resolve(fmt.Sprintf(loader, &modules, sources[0]))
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
