package speech

import (
	"errors"
	"fmt"
	"strings"
)

// Names has the English name of each language that Whisper has a code for, as OpenAI's API spells it.
var Names = map[string]string{
	"af": "afrikaans", "am": "amharic", "ar": "arabic", "as": "assamese", "az": "azerbaijani", "ba": "bashkir",
	"be": "belarusian", "bg": "bulgarian", "bn": "bengali", "bo": "tibetan", "br": "breton", "bs": "bosnian", "ca": "catalan",
	"cs": "czech", "cy": "welsh", "da": "danish", "de": "german", "el": "greek", "en": "english", "es": "spanish",
	"et": "estonian", "eu": "basque", "fa": "persian", "fi": "finnish", "fo": "faroese", "fr": "french", "gl": "galician",
	"gu": "gujarati", "ha": "hausa", "haw": "hawaiian", "he": "hebrew", "hi": "hindi", "hr": "croatian", "ht": "haitian creole",
	"hu": "hungarian", "hy": "armenian", "id": "indonesian", "is": "icelandic", "it": "italian", "ja": "japanese",
	"jw": "javanese", "ka": "georgian", "kk": "kazakh", "km": "khmer", "kn": "kannada", "ko": "korean", "la": "latin",
	"lb": "luxembourgish", "ln": "lingala", "lo": "lao", "lt": "lithuanian", "lv": "latvian", "mg": "malagasy", "mi": "maori",
	"mk": "macedonian", "ml": "malayalam", "mn": "mongolian", "mr": "marathi", "ms": "malay", "mt": "maltese", "my": "myanmar",
	"ne": "nepali", "nl": "dutch", "nn": "nynorsk", "no": "norwegian", "oc": "occitan", "pa": "punjabi", "pl": "polish",
	"ps": "pashto", "pt": "portuguese", "ro": "romanian", "ru": "russian", "sa": "sanskrit", "sd": "sindhi", "si": "sinhala",
	"sk": "slovak", "sl": "slovenian", "sn": "shona", "so": "somali", "sq": "albanian", "sr": "serbian", "su": "sundanese",
	"sv": "swedish", "sw": "swahili", "ta": "tamil", "te": "telugu", "tg": "tajik", "th": "thai", "tk": "turkmen",
	"tl": "tagalog", "tr": "turkish", "tt": "tatar", "uk": "ukrainian", "ur": "urdu", "uz": "uzbek", "vi": "vietnamese",
	"yi": "yiddish", "yo": "yoruba", "yue": "cantonese", "zh": "chinese",
}

// otherCodes are standard codes for which Whisper has its own.
var otherCodes = map[string]string{"jv": "jw", "nb": "no", "fil": "tl"}

// findLanguage returns the token for a code, a tag such as pt-BR or a name. It is 0 for
// a language that is to be detected, and for a model that takes none.
func (t *Transcriber) findLanguage(given string) (int32, error) {
	wanted, _, _ := strings.Cut(strings.ReplaceAll(strings.ToLower(strings.TrimSpace(given)), "_", "-"), "-")
	is := func(code string) bool { return wanted == code || wanted == Names[code] || otherCodes[wanted] == code }
	switch {
	case strings.TrimSpace(given) == "", wanted == "auto", !t.Multilingual && is("en"):
		return 0, nil
	case !t.Multilingual:
		return 0, errors.New("the model knows only English")
	}
	var known []string
	for id := t.start + 1; id < t.translate; id++ {
		if known = append(known, t.languageCode(id)); wanted != "" && is(t.languageCode(id)) {
			return id, nil
		}
	}
	return 0, fmt.Errorf("the model has no language %.40q, only %s", given, strings.Join(known, " "))
}

func (t *Transcriber) languageCode(id int32) string {
	if !t.Multilingual {
		return "en"
	}
	return strings.Trim(t.Tokenizer.Spelling(id), "<|>")
}
