"""Call a function of this package, and print its result as JSON: python -m programs MODULE FUNCTION JSON_ARGUMENTS"""

import json
import sys
from importlib import import_module

if __name__ == "__main__":
    module_name, function_name, arguments_json = sys.argv[1:]
    function = getattr(import_module(f"programs.{module_name}"), function_name)
    print(json.dumps(function(*json.loads(arguments_json))))
