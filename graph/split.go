package graph

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/graph/internal/pipeline"
	"github.com/heddle/heddle/graph/internal/shard"
	"github.com/heddle/heddle/internal/op"
)

// A Split spreads a graph over the main device and its peers.
//
// The devices form a pipeline of equal groups, in order. A group holds a stretch
// of the graph, cut where few bytes are live, and its devices divide each weight
// and cache in that stretch. With one stage that is a tensor split, which makes
// a run faster; with a stage for each device it is a pure pipeline, which moves
// the least data.
type Split struct {
	// Peers are the devices besides the main one. They may be of any backends.
	Peers []backend.Device

	// Shares weighs each device's part, the main one's first. Nil means equal parts.
	// Parts are rounded to whole quantization blocks and groups of heads.
	Shares []float64

	// Stages is the number of groups, which must divide that of the devices.
	// Zero means 1.
	Stages int
}

// Place sends the operations that are added from now on to a device, or divides
// their tensors among several, in the proportions of [Split.Shares] if it lists
// them all. With no devices it returns the choice to Compile.
func (g *Graph) Place(devices ...backend.Device) {
	if err := checkDevices(devices); err != nil {
		g.fail(fmt.Errorf("Place: %w", err))
	}
	g.placing = slices.Clone(devices)
}

func checkDevices(devices []backend.Device) error {
	for i, d := range devices {
		if d == nil {
			return errors.New("a device is nil")
		}
		if slices.Index(devices, d) != i {
			return fmt.Errorf("the device %s is listed twice; open it twice to split it", d.Info().Name)
		}
	}
	return nil
}

// A Group is the devices of one stage, and the share of each.
type Group struct {
	Devices []backend.Device
	Shares  []float64
}

// Groups checks the split, and returns its stages in order.
func (s Split) Groups(main backend.Device) (groups []Group, err error) {
	devices, shares, stages := append([]backend.Device{main}, s.Peers...), s.Shares, max(s.Stages, 1)
	if err := checkDevices(devices); err != nil {
		return nil, err
	}
	if shares == nil {
		shares = slices.Repeat([]float64{1}, len(devices))
	}
	if len(shares) != len(devices) || !(slices.Min(shares) >= 0 && slices.Max(shares) > 0 && slices.Max(shares) <= math.MaxFloat32) {
		return nil, fmt.Errorf("the shares %v must be %d finite numbers, none negative and not all zero", shares, len(devices))
	}
	if s.Stages < 0 || len(devices)%stages != 0 {
		return nil, fmt.Errorf("%d devices do not divide into %d stages", len(devices), s.Stages)
	}
	for first, width := 0, len(devices)/stages; first < len(devices); first += width {
		groups = append(groups, Group{slices.Clone(devices[first:][:width]), slices.Clone(shares[first:][:width])})
	}
	return groups, nil
}

// groups decides which devices compute each node.
func (g *Graph) groups(p *op.Program, main backend.Device, o *Options) (map[*op.Node]*shard.Group, error) {
	split := o.Split
	stages, err := split.Groups(main)
	if err != nil {
		return nil, err
	}
	shares, stageShares := map[backend.Device]float64{}, make([]float64, len(stages))
	for i, stage := range stages {
		for k, d := range stage.Devices {
			shares[d], stageShares[i] = stage.Shares[k], stageShares[i]+stage.Shares[k]
		}
	}

	// Equal lists of devices get one group, so that a value stays divided between them.
	var known []*shard.Group
	groupOf := func(members []backend.Device) *shard.Group {
		group := &shard.Group{}
		for _, d := range members {
			if shares[d] > 0 {
				group.Devices, group.Shares = append(group.Devices, d), append(group.Shares, shares[d])
			}
		}
		unlisted := func(d backend.Device) bool { return d != main && !slices.Contains(split.Peers, d) }
		if group.Devices == nil || slices.ContainsFunc(members, unlisted) {
			group.Devices, group.Shares = members, slices.Repeat([]float64{1}, len(members))
		}
		if i := slices.IndexFunc(known, func(k *shard.Group) bool { return slices.Equal(k.Devices, group.Devices) }); i >= 0 {
			return known[i]
		}
		known = append(known, group)
		return group
	}

	hosts := map[backend.Device]bool{}
	isHost := func(d backend.Device) bool {
		if _, asked := hosts[d]; !asked {
			hosts[d] = d.Info().Host
		}
		return hosts[d]
	}
	groups, ends, stage := map[*op.Node]*shard.Group{}, pipeline.Cut(p, stageShares), 0
	for i, n := range p.Nodes {
		for i >= ends[stage] {
			stage++
		}
		members := g.placed[n]
		if len(members) == 0 {
			members = stages[stage].Devices
		}
		if o.States != nil && slices.ContainsFunc(n.In, op.IsOpaque) && len(members) == 1 && isHost(members[0]) {
			members = []backend.Device{o.States}
		}
		groups[n] = groupOf(members)
	}
	return groups, nil
}
