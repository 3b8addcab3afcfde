package kernels

import (
	"fmt"
	"go/format"
	"go/token"
	"go/types"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// sharedConstants lists, by Go package and then by source, the constants and enumerators that
// a launch depends on. Each is goName=NAME, and only the source has its value.
var sharedConstants = map[string]map[string]string{
	"gpu": {
		"runtime/run.cu":  "fetchThreads=FETCH_THREADS",
		"runtime/team.cu": "maxMembers=MAX_MEMBERS sumBlocks=BLOCKS sumThreads=THREADS letterQuads=LETTER_QUADS",
	},
	"ops": {
		"ops/attention.cu":         "exactQueries=SIDE exactStrips=STRIPS",
		"ops/block.cuh":            "maxThreads=MAX_THREADS",
		"ops/chunk.cuh":            "usualKeySize=KEY_SIZE",
		"ops/delta.cu":             "deltaThreads=THREADS laneRows=ROWS laneColumns=COLUMNS",
		"ops/delta_layer.cu":       "deltaLayerThreads=THREADS",
		"ops/heads.cu":             "waveColumns=WAVE_COLUMNS",
		"ops/indexing.cuh":         "blockThreads=BLOCK_THREADS",
		"ops/latent.cu":            "latentThreads=THREADS plainLatentRows=PLAIN_ROWS mergedColumns=MERGED_COLUMNS",
		"ops/latent_placement.cuh": "maxLatent=MAX_LATENT maxLatentKey=MAX_LATENT_KEY",
		"ops/latent_tiles.cu":      "tiledLatent=LATENT tiledKey=KEY tiledLatentThreads=THREADS maxLatentStages=MOST_STAGES latentPitch=PITCH",
		"ops/scan.cu":              "scanThreads=THREADS scanRows=ROWS scanColumns=COLUMNS",
		"ops/merge.cu":             "mergeWaves=MERGE_WAVES",
		"ops/move.cu":              "tileElements=TILE",
		"ops/norm.cu":              "keptFours=KEPT measuredColumns=CHUNK shortThreads=SHORT_THREADS imageChannels=IMAGE_CHANNELS imageItems=IMAGE_ITEMS",
		"ops/product.cuh":          "productTile=PRODUCT_TILE",
		"ops/recurrence.cuh":       "chunkTokens=CHUNK",
		"ops/reduce.cu": `reduceLoads=LOADS reduceSum=Sum reduceMean=Mean reduceMax=Max reduceMin=Min reduceArgMax=ArgMax reduceProduct=Product
			reduceIntegerSum=IntegerSum reduceIntegerProduct=IntegerProduct reduceIntegerMin=IntegerMin reduceIntegerMax=IntegerMax`,
		"ops/adjust.cu":      "spanLoads=SPAN_LOADS",
		"ops/sample.cu":      "sampleLoads=LOADS",
		"ops/schedule.cu":    "leastTile=LEAST_TILE",
		"ops/softmax.cu":     "mostHeld=MOST_HELD",
		"ops/sparse.cu":      "sparseWaves=WAVES maxSparseParts=MAX_PARTS",
		"ops/squad.cuh":      "sparseSquad=SQUAD stepGroups=STEP_GROUPS",
		"ops/topk.cu":        "firstRun=FIRST_RUN",
		"ops/uncached.cu":    "uncachedWaves=WAVES uncachedRows=ROWS",
		"ops/decode.cu":      "halfStepKeys=STEP_KEYS",
		"ops/decode_run.cuh": "runRows=RUN_ROWS maxRunSize=MAX_RUN_SIZE",
		"amd/decode.cu":      "maxSquad=WAVE_ROWS",
		"amd/uncached.cu":    "maxSplitSizeOnAMD=MAX_SPLIT_SIZE",
	},
	"matrix": {
		"amd/linear.cu":          "dotTokens=DOT_TOKENS tiledTokens=TILED_TOKENS",
		"experts/choice.cuh":     "maxRouted=MAX_ROUTED",
		"experts/few.cu":         "fewWaves=MAX_WAVES",
		"experts/heads.cu":       "headWaves=WAVES",
		"experts/projection.cuh": "plainSide=PLAIN bothSides=BOTH upSide=UP twiceSide=TWICE",
		"experts/route.cu":       "routeThreads=THREADS",
		"matrix/epilogue.cuh":    "batchGroups=BATCH_GROUPS",
		"matrix/gemm_mma.cuh":    "mmaGroups=WIDE_GROUPS",
		"matrix/gemm_wgmma.cuh":  "wgmmaGroups=WIDE_GROUPS tokenStages=TOKEN_STAGES weightStages=WEIGHT_STAGES barrierBytes=RINGS_AT",
		"matrix/layout.cuh":      "tileRows=TILE_ROWS kTileColumns=K_TILE_COLUMNS",
		"matrix/lines.cuh":       "groupTokens=GROUP_TOKENS",
		"matrix/half_sums.cuh":   "halfSumsHeadroom=HALF_SUMS_HEADROOM",
		"matrix/matvec.cu":       "matvecTokens=MAX_TOKENS matvecWaves=WAVES",
		"matrix/pack.cu":         "packThreads=THREADS",
		"matrix/single.cu":       "singleTokens=FEW_TOKENS singleThreads=FEW_THREADS",
		"matrix/streams.cu":      "maxStreams=MAX_STREAMS streamWaves=WAVES",
		"matrix/unpack.cuh":      "maxStages=MAX_STAGES",
		"matrix/work.cuh":        "narrowGroups=NARROW_GROUPS mediumGroups=MEDIUM_GROUPS",
		"matrix/write.cu":        "writeThreads=THREADS",
	},
	"dense": {
		"dense/gemm_portable.cuh": "portableStagesAt=STAGES_AT",
		"dense/gemm_wgmma.cuh":    "hopperStagesAt=STAGES_AT hopperStages=MOST_STAGES splitRows=WARPGROUP_ROWS",
		"dense/pipeline.cuh":      "fragmentRows=FRAGMENT_ROWS",
		"dense/product.cuh":       "rasterRows=RASTER_ROWS",
		"dense/window.cu":         "windowRows=ROWS windowColumns=COLUMNS",
		"matrix/layout.cuh":       "tileRows=TILE_ROWS",
		"matrix/lines.cuh":        "lineBytes=LINE_BYTES",
		"ops/block.cuh":           "maxThreads=MAX_THREADS",
		"ops/indexing.cuh":        "blockThreads=BLOCK_THREADS",
	},
}

func TestGoConstantsAreThoseOfTheKernels(t *testing.T) {
	for name, sources := range sharedConstants {
		text := generatedHeader + "\npackage " + name + "\n"
		for _, source := range slices.Sorted(maps.Keys(sources)) {
			text += "\n// From " + source + ".\nconst (\n"
			for pair := range strings.FieldsSeq(sources[source]) {
				goName, constant, _ := strings.Cut(pair, "=")
				text += fmt.Sprintf("%s = %s // %s\n", goName, valueOf(t, source, constant), constant)
			}
			text += ")\n"
		}
		formatted, err := format.Source([]byte(text))
		if err != nil {
			t.Fatal(err)
		}
		checkGenerated(t, path.Join("..", strings.TrimPrefix(name, "gpu"), "constants_gen.go"), formatted)
	}
}

var (
	constantName = regexp.MustCompile(`\b[A-Z][A-Z_]+\b`)
	enumerators  = regexp.MustCompile(`enum [^{]*\{([^}=]*)\}`)
)

// valueOf evaluates a constant of a source. It may use the source's others, and BLOCK_THREADS.
func valueOf(t *testing.T, source, name string) string {
	if name == "BLOCK_THREADS" {
		source = "ops/indexing.cuh"
	}
	file, err := fs.ReadFile(Sources(), source)
	if err != nil {
		t.Fatal(err)
	}
	text := withoutComments(file)
	for _, enum := range enumerators.FindAllStringSubmatch(text, -1) {
		if i := slices.Index(strings.Fields(strings.ReplaceAll(enum[1], ",", " ")), name); i >= 0 {
			return fmt.Sprint(i)
		}
	}
	definition := regexp.MustCompile(`constexpr .*\b` + name + ` = ([^,;]+)`).FindStringSubmatch(text)
	if definition == nil {
		t.Fatalf("%s does not define %s", source, name)
	}
	expression := constantName.ReplaceAllStringFunc(definition[1], func(other string) string { return valueOf(t, source, other) })
	result, err := types.Eval(token.NewFileSet(), nil, token.NoPos, expression)
	if err != nil {
		t.Fatalf("%s in %s: %v", name, source, err)
	}
	return result.Value.String()
}
