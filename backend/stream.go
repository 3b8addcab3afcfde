package backend

// A Streamer is a [Device] that can compute with weights that stay in host memory, by
// bringing each over its bus just before a run needs it.
//
// Only a Streamer whose [Info.Streams] is set is given a program with Streamed weights. Its Plan
// has no storage for those, and its Compile takes the buffers that a host device has loaded. If
// it cannot pin them, the error is a [*MemoryError].
type Streamer interface {
	// CanStream reports whether the device can read the weight of a product, such as a [Linear],
	// where a host device keeps it.
	CanStream(weight *Value, held Storage) bool

	// Bandwidth returns the bytes that the bus carries in a second, as it was measured once.
	Bandwidth() (float64, error)
}
