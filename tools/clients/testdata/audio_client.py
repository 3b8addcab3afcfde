"""Has the server at argv[1], with the key argv[2], transcribe a recording from the folder argv[3]."""

import sys
import unittest
from pathlib import Path

import openai
from openai.types.audio import Transcription, TranscriptionVerbose

client = openai.OpenAI(base_url=sys.argv[1] + "/v1", api_key=sys.argv[2])
FILE = Path(sys.argv[3], "librivox/sense_and_sensibility_01_austen_64kb-0930.wav")
REQUEST = {"model": "whisper-1", "file": FILE}
TEXT = "He might even have been made amiable himself."


class Audio(unittest.TestCase):
    def test_formats(self) -> None:
        create = client.audio.transcriptions.create
        self.assertEqual(Transcription.model_validate(create(**REQUEST).to_dict()).text, TEXT)
        self.assertRegex(create(**REQUEST, response_format="srt", language="en"), rf"^1\n00:00:00,000 --> 00:00:0[23],\d+\n{TEXT}\n\n$")
        verbose = create(**REQUEST, response_format="verbose_json", timestamp_granularities=["segment"], temperature=0)
        verbose = TranscriptionVerbose.model_validate(verbose.to_dict())
        self.assertEqual((verbose.language, verbose.duration, verbose.segments[0].text), ("english", 3.29, " " + TEXT))
        self.assertEqual(client.audio.translations.create(**REQUEST, response_format="text"), TEXT + "\n")

    def test_stream(self) -> None:
        *deltas, done = client.audio.transcriptions.create(**REQUEST, stream=True)
        self.assertEqual(("".join(event.delta for event in deltas), done.type, done.text), (TEXT, "transcript.text.done", TEXT))

    def test_errors(self) -> None:
        with self.assertRaises(openai.BadRequestError) as caught:
            client.audio.transcriptions.create(**REQUEST, timestamp_granularities=["word"])
        self.assertEqual(caught.exception.param, "timestamp_granularities")


unittest.main(argv=sys.argv[:1])
