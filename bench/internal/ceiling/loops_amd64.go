package ceiling

func init() {
	Floats["avx2"], Floats["avxvnni"], Floats["avx512"] = Loop{floatsAVX2, 8}, Loop{floatsAVX2, 8}, Loop{floatsAVX512, 16}
	Bytes["avx2"], Bytes["avx512"] = Loop{bytesAVX2, 32}, Loop{bytesAVX512, 64}
	for _, tiled := range []string{"amx", "amx-prefill"} { // their vectors
		Floats[tiled], Bytes[tiled] = Floats["avx512"], Bytes["avx512"]
	}
}

func floatsAVX2(turns int)
func floatsAVX512(turns int)
func bytesAVX2(turns int)
func bytesAVX512(turns int)
