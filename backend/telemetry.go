package backend

// A Monitor is a [Device] that can read its hardware's sensors.
type Monitor interface {
	// Telemetry fails if none of them can be read.
	Telemetry() (Telemetry, error)
}

// Telemetry describes a whole card, with every process and partition on it.
// What the card does not report is NaN.
type Telemetry struct {
	UsedMemory  float64 // bytes
	Utilization float64 // the share of the recent past in which a kernel was running
	Watts       float64
	Joules      float64 // since some time in the past; it may advance only every 0.1 s
}
