"""The launch template operations of the EC2 API."""

import base64
import binascii
import re

from ..calls import ApiError
from .cloud import Template
from .responses import (
    ACCOUNT,
    check_tags,
    filter_items,
    format_tags,
    get_current_time,
    get_specified_tags,
    paginate_items,
    parse_tags,
)

_CREATOR_ARN = f"arn:aws:iam::{ACCOUNT}:root"


def _check_template_data(data):
    if not data:
        raise ApiError("MissingParameter", "The request must contain the parameter LaunchTemplateData")
    try:
        user_data = base64.b64decode(data.get("UserData", ""), validate=True)
    except binascii.Error, ValueError:
        raise ApiError("InvalidUserData.Malformed", "Invalid BASE64 encoding of user data.") from None
    if len(user_data) > 16384:
        raise ApiError("InvalidUserData.Malformed", "User data is limited to 16384 bytes.")
    for entry in data.get("TagSpecifications", []):
        check_tags(parse_tags(entry.get("Tags", [])), {}, "InvalidParameterValue", "TagLimitExceeded")


def _describe_template(template, version):
    return version | {"DefaultVersion": version["VersionNumber"] == template.fields["DefaultVersionNumber"]}


class Templates:
    def _get_template(self, LaunchTemplateId=None, LaunchTemplateName=None):
        if bool(LaunchTemplateId) == bool(LaunchTemplateName):
            message = "You must specify either the launch template ID or its name, but not both."
            raise ApiError("InvalidParameterCombination", message)
        return self._cloud.get_template(LaunchTemplateId, LaunchTemplateName)

    def _get_version(self, template, name):
        return self._cloud.get_version(template.fields | {"Version": name})

    def _add_version(self, template, data, description):
        if len(description or "") > 255:
            raise ApiError("InvalidParameterValue", "The version description is limited to 255 characters.")
        template.issued = number = max([template.issued, *template.versions]) + 1
        template.fields["LatestVersionNumber"] = number
        template.versions[number] = {
            **{key: template.fields[key] for key in ("LaunchTemplateId", "LaunchTemplateName", "CreatedBy")},
            **({"VersionDescription": description} if description else {}),
            "VersionNumber": number,
            "CreateTime": get_current_time(),
            "LaunchTemplateData": data,
        }
        return template.versions[number]

    def create_launch_template(
        self,
        LaunchTemplateName,
        LaunchTemplateData=None,
        VersionDescription=None,
        TagSpecifications=(),
        ClientToken=None,
    ):
        def store_template():
            if not re.fullmatch(r"[a-zA-Z0-9().\-/_]{3,128}", LaunchTemplateName):
                raise ApiError("InvalidLaunchTemplateName.MalformedException", "The launch template name is not valid.")
            if any(t.fields["LaunchTemplateName"] == LaunchTemplateName for t in self._cloud.templates.values()):
                raise ApiError(
                    "InvalidLaunchTemplateName.AlreadyExistsException", "Launch template name already in use."
                )
            _check_template_data(LaunchTemplateData)
            tags = get_specified_tags(TagSpecifications, "launch-template")
            check_tags(tags, {}, "InvalidParameterValue", "TagLimitExceeded")
            fields = {
                "LaunchTemplateId": self._cloud.generate_id("lt"),
                "LaunchTemplateName": LaunchTemplateName,
                "CreateTime": get_current_time(),
                "CreatedBy": _CREATOR_ARN,
                "DefaultVersionNumber": 1,
                "Tags": format_tags(tags),
            }
            template = Template(fields, {})
            self._add_version(template, LaunchTemplateData, VersionDescription)
            self._cloud.templates[fields["LaunchTemplateId"]] = template
            return {"LaunchTemplate": dict(fields)}

        return self._cloud.run_idempotently(ClientToken, (LaunchTemplateName, LaunchTemplateData), store_template)

    def create_launch_template_version(
        self,
        LaunchTemplateData=None,
        SourceVersion=None,
        VersionDescription=None,
        ClientToken=None,
        **template_reference,
    ):
        def store_version():
            template = self._get_template(**template_reference)
            _check_template_data(LaunchTemplateData)
            inherited = self._get_version(template, SourceVersion)["LaunchTemplateData"] if SourceVersion else {}
            version = self._add_version(template, inherited | LaunchTemplateData, VersionDescription)
            return {"LaunchTemplateVersion": _describe_template(template, version)}

        return self._cloud.run_idempotently(
            ClientToken, (template_reference, SourceVersion, LaunchTemplateData), store_version
        )

    def modify_launch_template(self, DefaultVersion, ClientToken=None, **template_reference):
        template = self._get_template(**template_reference)
        template.fields["DefaultVersionNumber"] = self._get_version(template, DefaultVersion)["VersionNumber"]
        return {"LaunchTemplate": template.fields}

    def delete_launch_template(self, **template_reference):
        return {
            "LaunchTemplate": self._cloud.templates.pop(
                self._get_template(**template_reference).fields["LaunchTemplateId"]
            ).fields
        }

    def delete_launch_template_versions(self, Versions, **template_reference):
        template, deleted, failed = self._get_template(**template_reference), [], []
        if len(Versions) > 200:
            raise ApiError("InvalidParameterValue", "You can delete at most 200 launch template versions in one call.")
        names = {key: template.fields[key] for key in ("LaunchTemplateId", "LaunchTemplateName")}
        for number in map(int, Versions):
            entry = names | {"VersionNumber": number}
            if number == template.fields["DefaultVersionNumber"]:
                error = {"Code": "unexpectedError", "Message": "The default version cannot be deleted."}
                failed.append(entry | {"ResponseError": error})
            elif template.versions.pop(number, None):
                deleted.append(entry)
            else:
                error = {"Code": "launchTemplateVersionDoesNotExist", "Message": "The version does not exist."}
                failed.append(entry | {"ResponseError": error})
        template.fields["LatestVersionNumber"] = max(template.versions)
        return {
            "SuccessfullyDeletedLaunchTemplateVersions": deleted,
            "UnsuccessfullyDeletedLaunchTemplateVersions": failed,
        }

    def describe_launch_templates(self, LaunchTemplateIds=(), LaunchTemplateNames=(), Filters=(), **paging):
        matches = [self._get_template(LaunchTemplateId=name) for name in LaunchTemplateIds]
        matches += [self._get_template(LaunchTemplateName=name) for name in LaunchTemplateNames]
        described = [template.fields for template in matches or self._cloud.templates.values()]
        described = filter_items(described, Filters, {"launch-template-name": "LaunchTemplateName"})
        return paginate_items("LaunchTemplates", described, 200, 200, **paging)

    def describe_launch_template_versions(
        self,
        LaunchTemplateId=None,
        LaunchTemplateName=None,
        Versions=(),
        MinVersion=1,
        MaxVersion=10**9,
        ResolveAlias=False,
        **paging,
    ):
        if LaunchTemplateId or LaunchTemplateName:
            templates = [self._get_template(LaunchTemplateId, LaunchTemplateName)]
        elif Versions and set(Versions) <= {"$Latest", "$Default"}:
            templates = self._cloud.templates.values()
        else:
            raise ApiError("MissingParameter", "Name a launch template, or ask only for $Latest and $Default.")
        matches = []
        for template in templates:
            numbers = {self._get_version(template, name)["VersionNumber"] for name in Versions} or template.versions
            numbers = [
                number for number in sorted(numbers, reverse=True) if int(MinVersion) <= number <= int(MaxVersion)
            ]
            matches += [_describe_template(template, template.versions[number]) for number in numbers]
        for version in matches if ResolveAlias else ():
            if "ImageId" in (data := version["LaunchTemplateData"]):
                version["LaunchTemplateData"] = data | {"ImageId": self._cloud.resolve_image(data["ImageId"])}
        return paginate_items("LaunchTemplateVersions", matches, 200, 200, **paging)
