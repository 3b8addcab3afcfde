package vec

// Winograd is the side, 2 or 4, of a tile that a 3×3 convolution computes with
// Side² products for each pair of channels in place of 9 for each pixel. The
// filter and the input are transformed to that many positions, multiplied there, and
// transformed into the tile.
type Winograd int

const maxWinograd = 4

// Side returns the side of the square of input that a tile depends on.
func (w Winograd) Side() int { return int(w) + 2 }

// points returns where the method evaluates its polynomials, besides infinity.
// Near-reciprocal points round far less than the textbook's 1 and 2.
func (w Winograd) points() []float64 {
	if w == 2 {
		return []float64{0, 1, -1}
	}
	return []float64{0, 0.625, -0.625, 1.5, -1.5}
}

// A linear map has a row of coefficients for each result.
type linear [][]float64

// matrices derives the three maps along one axis, by Toom and Cook's interpolation.
func (w Winograd) matrices() (filter, inputTransform, outputTransform linear) {
	points := w.points()
	outputTransform = make(linear, w)
	for i := range w.Side() {
		// The polynomial that vanishes at the other points, and its value at this one.
		vanishing, value := make([]float64, w.Side()), 1.0
		vanishing[0] = 1
		for j, other := range points {
			if j == i {
				continue
			}
			for d, lower := 0, 0.0; d < len(vanishing); d++ {
				vanishing[d], lower = lower-other*vanishing[d], vanishing[d]
			}
			if i < len(points) {
				value *= points[i] - other
			}
		}
		inputTransform = append(inputTransform, vanishing)
		filter = append(filter, powers(points, i, 3, 1/value))
		for j, power := range powers(points, i, int(w), 1) {
			outputTransform[j] = append(outputTransform[j], power)
		}
	}
	return filter, inputTransform, outputTransform
}

// powers returns the first n powers of the i'th point, scaled. At infinity, the
// point past the last, only the highest counts.
func powers(points []float64, i, n int, scale float64) []float64 {
	row := make([]float64, n)
	if i == len(points) {
		row[n-1] = scale
		return row
	}
	for j := range row {
		row[j], scale = scale, scale*points[i]
	}
	return row
}

// bothAxes applies m to the columns and then the rows of one channel of src, and
// returns 0 if the results are finite and otherwise NaN.
func (m linear) bothAxes(dst, src Pixels) (alarm float32) {
	var kept [maxWinograd + 2]float64
	for i, down := range m {
		for column := range down {
			kept[column] = 0
			for row, c := range down {
				kept[column] += c * float64(src.Data[row*src.RowStep+column*src.ColumnStep])
			}
		}
		for j, across := range m {
			sum := 0.0
			for column, c := range across {
				sum += c * kept[column]
			}
			dst.Data[i*dst.RowStep+j*dst.ColumnStep] = float32(sum)
			alarm += 0 * float32(sum)
		}
	}
	return alarm
}

// oneAxis is bothAxes for elements in a line.
func (m linear) oneAxis(dst []float32, dstStep int, src []float32, srcStep int) (alarm float32) {
	for i, row := range m {
		sum := 0.0
		for j, c := range row {
			sum += c * float64(src[j*srcStep])
		}
		dst[i*dstStep] = float32(sum)
		alarm += 0 * float32(sum)
	}
	return alarm
}

// FilterTransform returns the function that transforms a 3×3 filter to its positions,
// which lie stride apart in dst.
func (w Winograd) FilterTransform() func(dst []float32, stride int, filter []float32) {
	m, _, _ := w.matrices()
	return func(dst []float32, stride int, filter []float32) {
		m.bothAxes(Pixels{dst, w.Side() * stride, stride}, Pixels{filter, 3, 1})
	}
}

// A transform's steps count elements. The output transform returns NaN if a result
// is not finite.
type transform = func(dst, src *float32, dstRow, dstColumn, srcRow, srcColumn, channels int) float32

// TransformInput takes a square of input to its positions, the rows of dst.
func (k *Kernels) TransformInput(w Winograd, dst Matrix, input Pixels, channels int) {
	side := w.Side()
	k.inputTransform[w](dst.corner(side*side, channels), input.corner(side, side, channels),
		side*dst.Stride, dst.Stride, input.RowStep, input.ColumnStep, channels)
}

// TransformOutput takes the products at each position to a tile, and reports whether all of
// it is finite. If not, an Inf or NaN may have spread to pixels that it should not reach.
func (k *Kernels) TransformOutput(w Winograd, tile Pixels, products Matrix, channels int) (finite bool) {
	side := w.Side()
	return k.outputTransform[w](tile.corner(int(w), int(w), channels), products.corner(side*side, channels),
		tile.RowStep, tile.ColumnStep, side*products.Stride, products.Stride, channels) == 0
}

// A signalTransform is a transform of the 4×4 tile along one axis, for each of some rows.
type signalTransform = func(dst, src *float32, dstRow, dstColumn, srcRow, srcColumn, rows, channels int) float32

// SignalFilterTransform is FilterTransform for three taps along one axis.
func (w Winograd) SignalFilterTransform() func(dst []float32, stride int, filter []float32) {
	m, _, _ := w.matrices()
	return func(dst []float32, stride int, filter []float32) { m.oneAxis(dst, stride, filter, 1) }
}

// TransformInputs takes each row of six pixels of input to a row of six positions, for tiles of 1×4.
func (k *Kernels) TransformInputs(dst, input Pixels, rows, channels int) {
	k.signalInputTransform(dst.corner(rows, 6, channels), input.corner(rows, 6, channels),
		dst.RowStep, dst.ColumnStep, input.RowStep, input.ColumnStep, rows, channels)
}

// TransformOutputs is TransformOutput for rows of six products, and tiles of 1×4.
func (k *Kernels) TransformOutputs(tiles, products Pixels, rows, channels int) (finite bool) {
	return k.signalOutputTransform(tiles.corner(rows, 4, channels), products.corner(rows, 6, channels),
		tiles.RowStep, tiles.ColumnStep, products.RowStep, products.ColumnStep, rows, channels) == 0
}
