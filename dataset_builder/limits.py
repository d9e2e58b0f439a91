"""The most that the readers take. Where the model has a limit of the same name, the two agree."""

MAX_PIXELS = 120_000_000
MAX_SIDE = 65_535
MAX_PHOTO_BYTES = 500_000_000
MAX_WORDS = 254  # the model reads 256 tokens, two of them its own, and a word is at least one
MAX_CHARACTERS = 25_600
MAX_BOXES = 500  # of a caption
MAX_TEXT_BYTES = 10_000_000  # of a row, a list, or one photo's annotation file
MAX_TITLE_LINES = 50  # above the header
MAX_ROW_LINES = 100  # of a row whose cells hold line breaks
MAX_JSON_BYTES = 2_000_000_000
MAX_ARCHIVE_BYTES = 100_000_000  # the real archive has 26 MB, and 71 MB unpacked
MAX_UNPACKED_BYTES = 1_000_000_000
