// Package transcript writes what [llm.Model.Transcribe] yields as text, subtitles or JSON.
package transcript
