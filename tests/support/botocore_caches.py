"""Each task opens AWS sessions of its own. What botocore works out anew for each is kept here for all.

That work depends only on botocore's own files, and is more than half the cost of a test on the double.
"""

import functools

import botocore.client
import botocore.session
from botocore.hooks import EventAliaser
from botocore.loaders import JSONFileLoader, Loader, create_loader
from botocore.model import ServiceModel


def install():
    _share_parsed_files()
    _share_service_lists()
    _share_service_models()
    EventAliaser._alias_event_name = staticmethod(functools.cache(EventAliaser(None)._alias_event_name))


def _share_parsed_files():
    files = JSONFileLoader()
    files.load_file = functools.cache(files.load_file)

    def sharing_loader(search_path):
        loader = create_loader(search_path)
        loader.file_loader = files
        return loader

    # For sessions only: moto rewrites the models that its own loader reads.
    botocore.session.create_loader = sharing_loader


def _share_service_lists():
    list_services, lists = Loader.list_available_services, {}

    def listed(loader, type_name):
        key = type(loader.file_loader), type_name, *loader.search_paths
        if key not in lists:
            lists[key] = list_services(loader, type_name)
        return lists[key]

    Loader.list_available_services = listed


def _share_service_models():
    models = {}

    def model_of(description, service_name):
        # A model keeps its description alive, so no other takes that id.
        if id(description) not in models:
            models[id(description)] = ServiceModel(description, service_name)
        return models[id(description)]

    botocore.client.ServiceModel = model_of
