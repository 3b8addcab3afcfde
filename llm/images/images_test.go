package images_test

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"image"
	"image/color"
	"image/color/palette"
	"image/gif"
	"image/jpeg"
	"image/png"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/llm/images"
	"github.com/heddle/heddle/llm/internal/picture"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// sample has smooth shades, sharp edges between colours, black and white, and odd sides.
func sample() *image.NRGBA {
	m := image.NewNRGBA(image.Rect(0, 0, 75, 53))
	for i := range 75 * 53 {
		x, y := i%75, i/75
		c := color.NRGBA{uint8(3 * x), uint8(4 * y), uint8(200 * (x / 9 % 2)), 0xff}
		if y < 8 {
			c.R = uint8(255 * (x / 20 % 2))
			c.G, c.B = c.R, c.R
		}
		m.SetNRGBA(x, y, c)
	}
	return m
}

func asPNG(m image.Image) []byte {
	var file bytes.Buffer
	must(0, png.Encode(&file, m))
	return file.Bytes()
}

func distance(a, b []byte) (mean float64, most int) {
	for i := range a {
		d := int(math.Abs(float64(a[i]) - float64(b[i])))
		mean, most = mean+float64(d)/float64(len(a)), max(most, d)
	}
	return mean, most
}

func TestAnImageIsTheSameHoweverItWasSaved(t *testing.T) {
	folder, source := t.TempDir(), filepath.Join(t.TempDir(), "source.png")
	must(0, os.WriteFile(source, asPNG(sample()), 0o666))
	if output, err := exec.Command(testenv.Python(t), "testdata/saved.py", source, folder).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	references := must(filepath.Glob(filepath.Join(folder, "*.rgb")))
	if len(references) != 43 {
		t.Fatalf("got %d files", len(references))
	}
	for _, reference := range references {
		path := strings.TrimSuffix(reference, ".rgb")
		name, got, want := filepath.Base(path), picture.Flatten(must(images.ReadFile(path))), must(os.ReadFile(reference))
		if size := must(images.Size(must(os.ReadFile(path)))); got.Size != sample().Rect.Size() || size != got.Size {
			t.Fatalf("%s has the size %v, and its header %v", name, got.Size, size)
		}
		if strings.HasPrefix(name, "plain") && !slices.Equal(got.Pix, picture.Flatten(sample()).Pix) {
			t.Errorf("%s is not the image that was saved", name)
		}
		// Decoders of lossy formats round in their own ways, and so does blending.
		allowedMean, allowed := 0.0, 0
		if strings.HasPrefix(name, "lossy") {
			allowedMean, allowed = 0.6, 4
		} else if strings.HasPrefix(name, "transparent") {
			allowedMean, allowed = 0.05, 1
		}
		mean, most := distance(got.Pix, want)
		if t.Logf("%s: off by %.3f levels, and %d at most", name, mean, most); mean > allowedMean || most > allowed {
			t.Errorf("%s differs from what Pillow reads", name)
		}
	}
}

func TestAGIFsFrameLiesOnItsScreen(t *testing.T) {
	var file bytes.Buffer
	frame := image.NewPaletted(image.Rect(2, 1, 3, 2), palette.Plan9)
	must(0, gif.EncodeAll(&file, &gif.GIF{Image: []*image.Paletted{frame}, Delay: []int{0}, Config: image.Config{Width: 4, Height: 3}}))
	m := must(images.Decode(file.Bytes()))
	if m.Bounds().Size() != image.Pt(4, 3) || m.At(2, 1) != (color.RGBA{A: 255}) || m.At(0, 0) != (color.RGBA{255, 255, 255, 255}) {
		t.Errorf("got %v", m)
	}
}

// claiming returns a small PNG file whose header has another size.
func claiming(width, height uint32) []byte {
	file := asPNG(sample())
	binary.BigEndian.PutUint32(file[16:], width)
	binary.BigEndian.PutUint32(file[20:], height)
	binary.BigEndian.PutUint32(file[29:], crc32.ChecksumIEEE(file[12:29]))
	return file
}

func TestBadFilesAreRefusedCheaply(t *testing.T) {
	whole := asPNG(sample())
	for want, file := range map[string][]byte{
		"8193×8192 pixels, over the limit of 67108864": claiming(8193, 8192),
		"65535 on a side":           claiming(1<<16, 1),
		"65535×65535 pixels":        []byte("GIF89a\xff\xff\xff\xff\x00\x00\x00"),
		"16384×16384 pixels":        []byte("RIFF\x16\x00\x00\x00WEBPVP8X\x0a\x00\x00\x00\x00\x00\x00\x00\xff\x3f\x00\xff\x3f\x00"),
		"it is animated":            []byte("RIFF\x20\x00\x00\x00WEBPVP8X\x0a\x00\x00\x00\x02\x00\x00\x00\x01\x00\x00\x01\x00\x00ANIM\x02\x00\x00\x00\x00\x00"),
		"PNG image cannot be read":  whole[:len(whole)/2],
		"JPEG image cannot be read": []byte("\xff\xd8\xff"),
		"not a PNG, JPEG":           []byte("<!DOCTYPE html>"),
		"WebP or GIF file":          nil,
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := images.Decode(file)
		runtime.ReadMemStats(&after)
		if allocated := after.TotalAlloc - before.TotalAlloc; err == nil || !strings.Contains(err.Error(), want) || allocated > 1<<20 {
			t.Errorf("got %v after allocating %d bytes, want %q", err, allocated, want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	var asJPEG, asGIF bytes.Buffer
	small := sample().SubImage(image.Rect(0, 0, 9, 10))
	must(0, jpeg.Encode(&asJPEG, small, nil))
	must(0, gif.Encode(&asGIF, small, nil))
	const exif = "\xff\xe1\x00\x1eExif\x00\x00MM\x00*\x00\x00\x00\x08\x00\x01\x01\x12\x00\x03\x00\x00\x00\x01\x00\x06\x00\x00"
	f.Add(slices.Insert(asJPEG.Bytes(), 2, []byte(exif)...))
	f.Add(asGIF.Bytes())
	f.Add(asPNG(small))
	f.Add([]byte("RIFF\x1a\x00\x00\x00WEBPVP8L\x0d\x00\x00\x00\x2f\x00\x00\x00\x10\x07\x10\x11\x11\x88\x88\xfe\x07\x00"))
	f.Fuzz(func(t *testing.T, file []byte) {
		size, err := images.Size(file)
		if err != nil || size.X*size.Y > 1<<16 {
			return
		}
		if m, err := images.Decode(file); err == nil && m.Bounds().Size() != size {
			t.Errorf("the header says %v, and the image has %v", size, m.Bounds())
		}
	})
}
