#include "textflag.h"

#define FMA4(x, a, b, c, d) \
	VFMADD231PS x, x, a \
	VFMADD231PS x, x, b \
	VFMADD231PS x, x, c \
	VFMADD231PS x, x, d

TEXT ·fmaAVX2(SB), NOSPLIT, $0-8
	MOVQ turns+0(FP), CX
	VZEROALL

turn:
	FMA4(Y15, Y0, Y1, Y2, Y3)
	FMA4(Y15, Y4, Y5, Y6, Y7)
	FMA4(Y15, Y8, Y9, Y10, Y11)
	DECQ CX
	JNZ  turn
	VZEROUPPER
	RET

TEXT ·fmaAVX512(SB), NOSPLIT, $0-8
	MOVQ turns+0(FP), CX
	VZEROALL

turn:
	FMA4(Z15, Z0, Z1, Z2, Z3)
	FMA4(Z15, Z4, Z5, Z6, Z7)
	FMA4(Z15, Z8, Z9, Z10, Z11)
	DECQ CX
	JNZ  turn
	VZEROUPPER
	RET
