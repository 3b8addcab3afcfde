package matrix

import (
	"math"
	"sync"

	"github.com/heddle/heddle/backend/internal/gpu/launch"
)

// A gemmPlan has the tilings of a bucket, and the most that any of them needs.
type gemmPlan struct {
	tilings
	blocks, groups, shared int
	joined, joinedBatches  int // groups of output tiles that are split, and batches of those
}

// A model of time in nanoseconds, fitted to products of every tiling on an H100. It only ranks
// the tilings, so it serves other cards too.
const (
	kTileTime     = 275        // a K tile of an output tile, whatever it holds
	unpackTime    = 11.3 / 1e3 // for each byte of its weights
	fetchTime     = 0.22 / 1e3 // for a byte from the card's memory
	storeTime     = 320        // for a block to store a group of sums
	crowdingTime  = 3.6        // which each busy block adds, for each matrix that it reads or writes
	launchTime    = 1500       // of join, even if it finds nothing to do
	splitTime     = 500        // more if it does
	straddleTime  = 3600       // and more if a block begins a second part
	joinGroupTime = 5.3        // for a group of a split output tile, and each such matrix
	joinPartTime  = 15         // for a group of one of an output tile's parts
	manyPartTime  = 35         // the same in join_many, which loads only two parts at once

	// Larger buckets mostly have join_many.
	fewGroups = 16
)

// groupTimes is what a group adds to a K tile, and the least that it takes at the tensor cores' peak.
type groupTimes struct{ added, least float64 }

var wgmmaTimes, mmaTimes = groupTimes{added: 38.5, least: 77}, groupTimes{added: 260}

// A division finds the tilings of one product.
type division struct {
	group groupTimes
	gemmBlock
	blocks, nTiles int
	grain, grains  int     // K tiles that are never parted, and how many such an output tile has
	kTileBytes     float64 // of an output tile's weights
	traffic        float64 // matrices of an output tile's size that finishing it reads or writes
}

func (j *job) newDivision(b gemmBlock, nTiles int) division {
	d := division{
		group: mmaTimes, gemmBlock: b, blocks: j.target.Multiprocessors, nTiles: nTiles,
		grain: j.grain(), grains: int(j.KTiles) / j.grain(),
		kTileBytes: float64(2 * b.pairs * j.spanBytes() / j.grain()), traffic: 1 / float64(j.sides()),
	}
	if j.target.Arch >= hopper {
		d.group = wgmmaTimes
	}
	if j.Residual != 0 {
		d.traffic++
	}
	return d
}

// An option is a way to cut some number of tokens, as schedule.cuh carries it out.
type option struct {
	groups, ways               int
	rounds, remaining, sharers int
	time                       float64 // without launchTime
}

// straddles reports whether a block's run may cross from one output tile into the next.
func (o option) straddles() bool { return o.sharers < o.remaining*o.ways }

func (d *division) option(allGroups, groups, ways int) option {
	mTiles, g := launch.Blocks(allGroups, groups), float64(groups)
	o := option{groups: groups, ways: ways, rounds: d.nTiles * mTiles / d.blocks, remaining: d.nTiles * mTiles % d.blocks}
	o.sharers = min(o.remaining*ways, d.blocks)

	kTile := max(kTileTime+d.kTileBytes*unpackTime+g*d.group.added, g*d.group.least)
	// A block multiplies some grains while the card fetches some output tiles' weights. The two overlap in part.
	multiply := func(grains, fetched int) float64 {
		return float64(d.grain) * math.Hypot(float64(grains)*kTile, float64(fetched*d.grains)*d.kTileBytes*fetchTime)
	}
	finish := func(blocks int) float64 { return g * (storeTime + float64(blocks)*d.traffic*crowdingTime) }

	o.time = float64(o.rounds) * (multiply(d.grains, launch.Blocks(d.blocks, mTiles)) + finish(d.blocks))
	if o.remaining == 0 {
		return o
	}
	run, fetched := launch.Blocks(o.remaining*d.grains, o.sharers), launch.Blocks(o.remaining, mTiles)
	if o.straddles() {
		// The M tiles no longer read the same weights at the same time.
		fetched = o.remaining
		o.time += straddleTime + g*storeTime
	}
	if o.time += multiply(run, fetched); ways == 1 {
		o.time += finish(o.sharers)
	} else {
		part := float64(joinPartTime)
		if allGroups > fewGroups {
			part = manyPartTime
		}
		o.time += splitTime + g*(storeTime+float64(o.remaining)*d.traffic*joinGroupTime+float64(ways)*part)
	}
	return o
}

// best returns the fastest option that splits no output tile, and the fastest of all.
func (d *division) best(allGroups int) (whole, fastest option) {
	whole.time, fastest.time = math.Inf(1), math.Inf(1)
	// Narrower M tiles are hardly faster, and Hopper's wide kernel has none.
	least := min(d.widest, narrowGroups)
	if d.widest <= narrowGroups {
		least = min(least, allGroups)
	}
	for groups := d.widest; groups >= least; groups-- {
		// The M tiles are as narrow as so many can be.
		groups = max(launch.Blocks(allGroups, launch.Blocks(allGroups, groups)), least)
		o := d.option(allGroups, groups, 1)
		whole, fastest = faster(whole, o), faster(fastest, o)
		if o.remaining == 0 {
			continue
		}
		most := min(launch.Blocks(d.blocks, o.remaining), d.grains, math.MaxUint8)
		for _, ways := range [...]int{most / 4, most / 2, most - 1, most} {
			if ways > 1 {
				fastest = faster(fastest, d.option(allGroups, groups, ways))
			}
		}
	}
	return whole, fastest
}

func faster(a, b option) option {
	if b.time < a.time {
		return b
	}
	return a
}

// choose returns options for the upper half of a bucket, from the top down in steps of some
// groups: a smaller count has a bucket of its own. The bucket launches join for all of its
// counts or for none. It does if that is faster on average, or much faster for one count.
func (d *division) choose(most, step int) []option {
	const much = 0.1
	var wholes, fastests []option
	var sum, greatest float64
	for groups := most; groups > most/2; groups -= step {
		whole, fastest := d.best(groups)
		wholes, fastests = append(wholes, whole), append(fastests, fastest)
		gain := 1 - (fastest.time+launchTime)/whole.time
		sum, greatest = sum+gain, max(greatest, gain)
	}
	if sum > 0 || greatest > much {
		return fastests
	}
	return wholes
}

// plans holds the plan for each division and bucket, since a model asks for the same one at every layer.
var plans sync.Map

func (d division) plan(tokens int) gemmPlan {
	type key struct {
		division
		tokens int
	}
	p, ok := plans.Load(key{d, tokens})
	if !ok {
		p, _ = plans.LoadOrStore(key{d, tokens}, d.newPlan(tokens))
	}
	return p.(gemmPlan)
}

func (d *division) newPlan(tokens int) (p gemmPlan) {
	most := launch.Blocks(tokens, groupTokens)
	step := launch.Blocks(most, 2*len(p.Each))
	p.Most, p.Step = uint32(most*groupTokens), uint32(step*groupTokens)
	options := d.choose(most, step)
	for i := range p.Each {
		o := options[min(i, len(options)-1)]
		r := d.rings[o.groups-1]
		p.Each[i] = tiling{Groups: uint8(o.groups), Ways: uint8(o.ways), TokenStages: uint8(r.tokens), WeightStages: uint8(r.weights)}
		p.blocks, p.groups, p.shared = max(p.blocks, o.sharers, min(o.rounds, 1)*d.blocks), max(p.groups, o.groups), max(p.shared, r.bytes)
		if o.ways > 1 {
			p.joined = max(p.joined, o.remaining*o.groups)
			p.joinedBatches = max(p.joinedBatches, o.remaining*launch.Blocks(o.groups, batchGroups))
		}
	}
	return p
}
