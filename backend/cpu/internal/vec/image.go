package vec

// Pixels are a rectangle of an image whose channels are last. Steps count elements.
type Pixels struct {
	Data                []float32
	RowStep, ColumnStep int
}

// corner returns p's first element, having checked that p has the given size.
func (p Pixels) corner(rows, columns, channels int) *float32 {
	_ = p.Data[(rows-1)*p.RowStep:][(columns-1)*p.ColumnStep:][channels-1]
	return &p.Data[0]
}

// A WindowKind says what a [Window] makes of its taps.
type WindowKind uint8

// The kinds of window.
const (
	WindowWeighted WindowKind = iota
	WindowSum
	WindowMax
	windowKinds
)

// A Window folds a rectangle of taps into one pixel, each channel by itself.
type Window struct {
	Kind                    WindowKind
	Rows, Columns, Channels int
	Taps                    Pixels
	Step                    int    // how far the taps move from one result to the next
	Weights                 Matrix // if weighted, Columns × Channels of them for each row
}

// A window's steps are in bytes.
type window = func(dst, x, weights *float32, pixels, channels, rows, columns, pixelStep, rowStep, columnStep, weightRowStep int)

// Slide computes consecutive pixels with a window of at least one tap.
func (k *Kernels) Slide(dst []float32, pixels int, w *Window) {
	_ = dst[pixels*w.Channels-1]
	last := w.Taps
	last.Data = last.Data[(pixels-1)*w.Step:]
	last.corner(w.Rows, w.Columns, w.Channels)
	var weights *float32
	if w.Kind == WindowWeighted {
		weights = w.Weights.corner(w.Rows, w.Columns*w.Channels)
	}
	k.windows[w.Kind](&dst[0], &w.Taps.Data[0], weights, pixels, w.Channels, w.Rows, w.Columns,
		4*w.Step, 4*w.Taps.RowStep, 4*w.Taps.ColumnStep, 4*w.Weights.Stride)
}

// Finish sets dst to max(x × scale + shift + residual, floor), for rows of
// len(scale) channels. It rounds as those functions would one at a time.
func (k *Kernels) Finish(dst, x, residual Matrix, rows int, scale, shift []float32, floor float32) {
	n := len(scale)
	k.finish(dst.corner(rows, n), x.corner(rows, n), residual.corner(rows, n),
		dst.Stride, x.Stride, residual.Stride, rows, scale, shift[:n], floor)
}
