"""The classes of COCO and Pascal VOC, in the orders in which models that were trained on them have their outputs."""

COCO = (
    "person", "bicycle", "car", "motorcycle", "airplane", "bus", "train", "truck", "boat", "traffic light",
    "fire hydrant", "stop sign", "parking meter", "bench", "bird", "cat", "dog", "horse", "sheep", "cow", "elephant",
    "bear", "zebra", "giraffe", "backpack", "umbrella", "handbag", "tie", "suitcase", "frisbee", "skis", "snowboard",
    "sports ball", "kite", "baseball bat", "baseball glove", "skateboard", "surfboard", "tennis racket", "bottle",
    "wine glass", "cup", "fork", "knife", "spoon", "bowl", "banana", "apple", "sandwich", "orange", "broccoli",
    "carrot", "hot dog", "pizza", "donut", "cake", "chair", "couch", "potted plant", "bed", "dining table", "toilet",
    "tv", "laptop", "mouse", "remote", "keyboard", "cell phone", "microwave", "oven", "toaster", "sink",
    "refrigerator", "book", "clock", "vase", "scissors", "teddy bear", "hair drier", "toothbrush",
)  # fmt: skip
UNUSED_COCO_IDS = (0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83)
COCO_IDS = tuple(number for number in range(91) if number not in UNUSED_COCO_IDS)
COCO_BY_ID = tuple(COCO[COCO_IDS.index(number)] if number in COCO_IDS else "" for number in range(91))
VOC = (
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable", "dog",
    "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor",
)  # fmt: skip

# By the words that complete "The model numbers its classes ...".
VOCABULARIES = {
    "as COCO's 80, from 0": COCO,
    "as COCO's 80, after a background class": ("background", *COCO),
    "by COCO's ids, from 1 to 90": COCO_BY_ID,
    "by COCO's ids, less 1": COCO_BY_ID[1:],
    "as Pascal VOC's 20, from 0": VOC,
    "as Pascal VOC's 20, after a background class": ("background", *VOC),
}
SYNONYMS = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}


def plain(name: str) -> str:
    """A name without its case, its spaces and the ways in which those two data sets differ."""
    letters = "".join(letter for letter in name.casefold() if letter.isalnum())
    return SYNONYMS.get(letters, letters or name)
