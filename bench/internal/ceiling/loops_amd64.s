#include "textflag.h"

// TWELVE applies an instruction to twelve sums, which is enough to hide its latency.
#define FOUR(OP, x, a, b, c, d) OP x, x, a; OP x, x, b; OP x, x, c; OP x, x, d
#define TWELVE_Y(OP) FOUR(OP, Y15, Y0, Y1, Y2, Y3); FOUR(OP, Y15, Y4, Y5, Y6, Y7); FOUR(OP, Y15, Y8, Y9, Y10, Y11)
#define TWELVE_Z(OP) FOUR(OP, Z15, Z0, Z1, Z2, Z3); FOUR(OP, Z15, Z4, Z5, Z6, Z7); FOUR(OP, Z15, Z8, Z9, Z10, Z11)

#define BEGIN VZEROALL; PCALIGN $64; turn:
#define END DECQ CX; JNZ turn; VZEROUPPER; RET

TEXT ·floatsAVX2(SB), NOSPLIT, $0-8
	MOVQ turns+0(FP), CX
	BEGIN
	TWELVE_Y(VFMADD231PS)
	END

TEXT ·floatsAVX512(SB), NOSPLIT, $0-8
	MOVQ turns+0(FP), CX
	BEGIN
	TWELVE_Z(VFMADD231PS)
	END

// AVX2 has no dot product of bytes, so this only multiplies them and adds pairs.
TEXT ·bytesAVX2(SB), NOSPLIT, $0-8
	MOVQ turns+0(FP), CX
	BEGIN
	TWELVE_Y(VPMADDUBSW)
	END

TEXT ·bytesAVX512(SB), NOSPLIT, $0-8
	MOVQ turns+0(FP), CX
	BEGIN
	TWELVE_Z(VPDPBUSD)
	END
