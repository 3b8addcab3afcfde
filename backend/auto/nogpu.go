//go:build nogpu || !(linux || windows) || !(amd64 || arm64)

package auto

import (
	"errors"
	"fmt"

	"github.com/heddle/heddle/backend"
)

var errNoCUDA = errors.New("this program was built without CUDA, which needs 64-bit Linux or Windows and no nogpu tag")

func countCUDA() (int, error) { return 0, errNoCUDA }

func openCUDA(which unit, _ Options) (backend.Device, error) {
	return nil, fmt.Errorf("cuda:%d: %w", which.index, errNoCUDA)
}

var errNoHIP = errors.New("this program was built without HIP, which needs 64-bit Linux and no nogpu tag")

func countHIP() (int, error) { return 0, errNoHIP }

func openHIP(which unit, _ Options) (backend.Device, error) {
	return nil, fmt.Errorf("hip:%d: %w", which.index, errNoHIP)
}
