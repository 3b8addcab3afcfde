package simd

import (
	"flag"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/mmcloughlin/avo/build"
)

// evexOnly matches what AVX2 machines cannot run. avo hands out registers 16
// to 31 without a word when a description needs more than it may have.
var evexOnly = regexp.MustCompile(`Requires:.*AVX512.*|\b[XY](1[6-9]|2\d|3[01])\b`)

// Run is the whole of a generator's main function. Given the arguments
// "avx2 DIR/NAME", it writes what describe emits for that target to
// DIR/NAME_avx2_amd64.s, and the declarations to a Go file beside it.
func Run(describe func(Target)) {
	log.SetFlags(0)
	flag.Parse()
	target, ok := map[string]Target{"avx2": AVX2, "avx512": AVX512}[flag.Arg(0)]
	if !ok || flag.NArg() != 2 {
		log.Fatal("usage: avx2|avx512 DIR/NAME")
	}
	stem := flag.Arg(1) + "_" + strings.ToLower(target.Name) + "_amd64"
	for name, value := range map[string]string{"out": stem + ".s", "stubs": stem + ".go", "pkg": filepath.Base(filepath.Dir(stem))} {
		if err := flag.Set(name, value); err != nil {
			log.Fatal(err)
		}
	}
	describe(target)
	build.Generate()

	text, err := os.ReadFile(stem + ".s")
	if err != nil {
		log.Fatal(err)
	}
	if found := evexOnly.Find(text); found != nil && target == AVX2 {
		log.Fatalf("%s.s is not AVX2: it has %q", stem, found)
	}
}
