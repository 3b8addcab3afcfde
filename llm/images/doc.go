// Package images decodes PNG, JPEG, WebP and GIF files for [llm.Message.Images].
//
// Unlike [image.Decode], it turns a photograph upright by its EXIF orientation, gives a
// lossy WebP file its true colours, and refuses a file of too many pixels before
// decoding it. It is apart from package llm so that only programs that read images
// carry the decoders.
package images
