package transcript_test

import (
	"log"
	"os"
	"time"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/transcript"
)

// segments stands for model.Transcribe(ctx, samples, nil).
func segments(yield func(llm.Segment, error) bool) {
	_ = yield(llm.Segment{Start: 0, End: 2500 * time.Millisecond, Text: " Salt & pepper.", Language: "en"}, nil) &&
		yield(llm.Segment{Start: 59 * time.Minute, End: 101 * time.Hour, Text: " a\n\n3\n--> <b>", Language: "en"}, nil)
}

func ExampleWrite() {
	for _, format := range []transcript.Format{transcript.SRT, transcript.VTT, transcript.Text} {
		if err := transcript.Write(os.Stdout, format, segments); err != nil {
			log.Fatal(err)
		}
	}
	// Output:
	// 1
	// 00:00:00,000 --> 00:00:02,500
	// Salt & pepper.
	//
	// 2
	// 00:59:00,000 --> 101:00:00,000
	// a 3 --› ‹b›
	//
	// WEBVTT
	//
	// 00:00:00.000 --> 00:00:02.500
	// Salt &amp; pepper.
	//
	// 00:59:00.000 --> 101:00:00.000
	// a 3 --&gt; &lt;b&gt;
	//
	// Salt & pepper.
	// a 3 --> <b>
}
