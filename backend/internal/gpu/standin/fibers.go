package standin

import "github.com/heddle/heddle/backend/internal/gpu/kernels"

// Fibers returns a library that runs grids of fibers, and its headers, for the
// stand-in of a backend that has kernels of its own.
func Fibers() (library string, headers kernels.Unit, err error) {
	if headers, err = kernels.Sources().Unit("port/standin_abi.cuh", platform); err != nil {
		return "", nil, err
	}
	if headers["native/fiber.h"], err = native.ReadFile("native/fiber.h"); err != nil {
		return "", nil, err
	}
	library, err = buildDriver()
	return library, headers, err
}
