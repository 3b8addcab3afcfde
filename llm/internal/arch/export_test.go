package arch

// SwapPairing gives a family the wrong RoPE mode, or the right one again.
func SwapPairing(architecture string) {
	f := families[architecture]
	f.pairing = neighbours + halves - f.pairing
	families[architecture] = f
}
