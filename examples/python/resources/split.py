"""Emits each word of a sentence. pystorm anchors the words, and then acks the sentence."""

from pystorm import Bolt, Tuple


class Split(Bolt):
    def process(self, tup: Tuple) -> None:
        for word in tup.values.sentence.split():
            self.emit([word])


if __name__ == "__main__":
    Split().run()
