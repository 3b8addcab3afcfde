package backend

import "github.com/heddle/heddle/internal/op"

// AllReduce gives every member of a team the sum of their F32 operands, added in
// the team's order so that all get the same bits. A member whose node has no
// operand adds nothing. Only a [Teamer] is given one, and its Plan accepts it.
type AllReduce = op.AllReduce

// A Teamer is a [Device] that can sum values with others in the middle of a run.
// Devices that cannot are split all the same, but their programs stop at each sum
// while the host copies the terms.
type Teamer interface {
	// CanTeam reports whether the devices, of which this is the first, can form a team.
	CanTeam(devices []Device) bool

	// CompileTeam is [Device.Compile] for each member of such a team. Their
	// programs hold the same sequence of AllReduce nodes. The executables are
	// started together, each from its own goroutine and with the same counts. If one
	// fails or is never started, the others must fail within a bounded time.
	CompileTeam(members []Member) ([]Executable, error)
}

// A Member is one device's part in a team.
type Member struct {
	Device  Device
	Program *Program
	Buffers map[*Value]Buffer
}
