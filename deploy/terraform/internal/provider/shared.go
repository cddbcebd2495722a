package provider

import (
	"context"
	"strings"
	"time"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/planmodifier"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/stringplanmodifier"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"terraform-provider-fabricmgr/internal/api"
)

// managed is what every resource has.
type managed struct {
	name, importBy string
	client         *api.Client
}

func (m *managed) Metadata(_ context.Context, req resource.MetadataRequest, resp *resource.MetadataResponse) {
	resp.TypeName = req.ProviderTypeName + "_" + m.name
}

func (m *managed) Configure(_ context.Context, req resource.ConfigureRequest, _ *resource.ConfigureResponse) {
	m.client, _ = req.ProviderData.(*api.Client)
}

func (m *managed) ImportState(ctx context.Context, req resource.ImportStateRequest, resp *resource.ImportStateResponse) {
	resource.ImportStatePassthroughID(ctx, path.Root(m.importBy), req, resp)
}

var replaces = []planmodifier.String{stringplanmodifier.RequiresReplace()}

var stableID = schema.StringAttribute{
	Computed:      true,
	PlanModifiers: []planmodifier.String{stringplanmodifier.UseStateForUnknown()},
}

// failed adds more diagnostics, and reports whether there is now an error.
func failed(all *diag.Diagnostics, more diag.Diagnostics) bool {
	all.Append(more...)
	return all.HasError()
}

// refused adds an error, if there is one, and reports whether there was.
func refused(all *diag.Diagnostics, attempt string, err error) bool {
	if err != nil {
		all.AddError("Cannot "+attempt, err.Error())
	}
	return err != nil
}

// sameName keeps the configuration's spelling, since the server ignores the case of names.
func sameName(written types.String, actual string) types.String {
	if strings.EqualFold(written.ValueString(), actual) {
		return written
	}
	return types.StringValue(actual)
}

// sameTime keeps the configuration's spelling of a moment, in whichever zone and with or without seconds.
func sameTime(written types.String, actual time.Time) types.String {
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00"} {
		if moment, err := time.Parse(layout, written.ValueString()); err == nil && moment.Equal(actual) {
			return written
		}
	}
	return types.StringValue(actual.UTC().Format(time.RFC3339Nano))
}
