package simd

import (
	"flag"
	"log"
	"path/filepath"
	"strings"

	"github.com/mmcloughlin/avo/build"
)

// Run is the whole of a generator's main function. Given the arguments
// "avx2 DIR/NAME", it writes what describe emits for that target to
// DIR/NAME_avx2_amd64.s, and the declarations to a Go file beside it.
func Run(describe func(Target)) {
	log.SetFlags(0)
	flag.Parse()
	target, ok := map[string]Target{"avx2": AVX2, "avxvnni": AVXVNNI, "avx512": AVX512, "amx": AMX}[flag.Arg(0)]
	if !ok || flag.NArg() != 2 {
		log.Fatal("usage: avx2|avxvnni|avx512|amx DIR/NAME")
	}
	stem := flag.Arg(1) + "_" + strings.ToLower(target.Name) + "_amd64"
	for name, value := range map[string]string{"out": stem + ".s", "stubs": stem + ".go", "pkg": filepath.Base(filepath.Dir(stem))} {
		if err := flag.Set(name, value); err != nil {
			log.Fatal(err)
		}
	}
	describe(target)
	build.Generate()

	var err error
	if target == AMX {
		err = spellOut(stem + ".s")
	} else if !target.Wide() {
		err = keepToVEX(stem+".s", target)
	}
	if err != nil {
		log.Fatal(err)
	}
}
