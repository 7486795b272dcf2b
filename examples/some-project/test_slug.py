import unittest

from slug import slug


class SlugTest(unittest.TestCase):
    def test_punctuation_goes(self):
        self.assertEqual(slug("Hello, sandbox!"), "hello-sandbox")
